// Package member is a Consumer's membership of its group: heartbeats, failure detection, weights
// and commands. All of that travels over the broker's control plane, which has three feeds.
//
// Every [Member] posts heartbeats. One member at a time, the observer, reads them all and posts a
// [fleet.Summary], which every member reads. So traffic grows no faster than the group. Every member
// also reads the commands that people have stored, such as a pause.
//
// Several times in each heartbeat interval a member reconciles: from its own [Work], the last summary
// and the commands, it makes a [Plan] for its engine. It decides only about itself, such as whether to
// hand its work back and how much to ask for, and only by its own monotonic clock.
//
// A member with a limit on the group's rate also reads all heartbeats, which carry the members' shares of
// it. grouprate.go has the rules.
//
// Tools such as "weir status" are not members. They read the heartbeats with a [Watcher], which also
// gives them each member's [Report]. Package fleet has what users' programs call.
//
// To read the code, start with Member.Run and reconcile.go.
package member
