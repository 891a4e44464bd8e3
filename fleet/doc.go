// Package fleet is how a program steers a running group, and reads what its members know of each other.
//
// [Send] stores a [Command], such as a pause, which every member obeys. A Consumer's Stats carry
// its [State], with the [Summary] of the whole group. [ProcessLoad] is the default measure of a member's load.
package fleet
