// Package member is what the members of a group know of each other, and how people
// steer them. It all travels over the broker.
//
// Each [Member] sends heartbeats. One of them at a time also reads them all, and
// sends everyone a [Summary], so traffic grows no faster than the group. From
// that a member decides about itself: whether it is a ghost, and how much work to
// ask for. No member decides about another, and every decision goes by the local
// monotonic clock.
//
// A Consumer runs a Member by itself. Tools use [Send] and [Watch], through which each
// member's [Report] reaches people.
package member
