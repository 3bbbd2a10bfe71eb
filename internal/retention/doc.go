// Package retention holds a namespace's storage to its quotas, and removes sessions from it.
//
// A prune purges: the server marks messages as gone, and frees their disk later.
// A delete erases: the server overwrites each message. Both first append a
// tombstone, which stops any further append to the session.
package retention
