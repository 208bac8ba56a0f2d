//go:build !amd64

package ring

import "sync/atomic"

func prefetch([]byte) {}

// StoreRelease stores n after all earlier accesses and before all later stores.
func StoreRelease(word *atomic.Uint64, n uint64) { word.Store(n) }
