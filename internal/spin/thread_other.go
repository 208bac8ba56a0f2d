//go:build !linux

package spin

import "time"

// These are for a host and its plugin, which need Linux.

func yieldThread()        {}
func nap(d time.Duration) { time.Sleep(d) }
