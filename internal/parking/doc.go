// Package parking keeps a claim's waiting keys in the broker: their messages, in order, and their attempts
// and due times. The scheduler decides what is parked and when. This package is the one format and protocol for
// that, on any broker.ParkingLog. docs/reference/formats.md describes the bytes.
//
// # Words
//
//   - A key's parked messages are numbered from zero, and are one run. A key that is parked again gets a new run.
//   - The index has a Key for each run that has unfinished messages. It does not grow with their number.
//   - A change is a record with messages, and with the Keys that have changed. A snapshot has the whole index.
//   - A key's cursor is a position at or before its first unfinished message. A scan reads on from there.
//
// Each record points to an earlier snapshot. So a new owner reads the last record, and then the log from that
// snapshot on. Snapshots are written often enough for that to cost time by the number of keys.
//
// # Old owners
//
// A member that has lost its claim may still append. Each writer therefore has an epoch, and numbers its records. Its
// first record is an opening, a snapshot that names the record before it. An opening counts only if it follows
// that record, and from then on no record of an earlier epoch does. The writer reads its opening back to see that it counts.
//
// An append is taken as done only if the claim is still confirmed afterwards. So a record that does not count was
// never relied on, and its messages are still unsettled at the source.
package parking
