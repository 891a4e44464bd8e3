// Package outbox publishes a program's events if, and only if, its database transaction commits.
//
// The program adds events to the table weir_outbox within that transaction, with [Insert] or with plain SQL in any
// language. A [Relay] publishes the rows, and deletes each once the broker has confirmed it. An event may
// be published twice, under one id, which the next consumer's inbox recognises.
//
// # Order
//
// Events with one key are published in order, whatever their topics. Those of one transaction keep the order of their
// inserts. Those of two transactions do if the first had committed before the second inserted, as it has when both lock one
// row first. Otherwise either may come first. Events without a key have no order.
//
// The relay sends an event only once the earlier ones of its key are confirmed. So whatever fails, and even when a frozen
// relay thaws beside a new one, only a repeat can arrive out of order.
//
// # How the relay works
//
// A lane is the events of one key. While it holds the lease, the relay runs two loops:
//
//   - flow.go reads the events that are not held (cursor.go), and publishes them (send.go). If one is refused, it holds
//     the lane: it lists it in weir_outbox_held, and marks each of the lane's rows when it meets it, so that it reads none twice.
//   - retry.go publishes the events of held lanes when those are due, and releases a lane once it is empty.
package outbox
