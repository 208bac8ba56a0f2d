//go:build !linux

package spin

import "time"

// Nap sleeps for about d.
func Nap(d time.Duration) { time.Sleep(d) }
