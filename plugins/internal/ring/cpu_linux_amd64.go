package ring

import "sync/atomic"

// prefetch asks for b's cache lines in order to write them, and does not wait.
//
//go:noescape
func prefetch(b []byte)

// StoreRelease stores n after all earlier accesses and before all later stores. Unlike word.Store
// it lets later loads go first, which on this processor spares each command a locked instruction.
//
//go:noescape
func StoreRelease(word *atomic.Uint64, n uint64)
