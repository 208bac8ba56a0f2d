//go:build !linux

package progress

import "time"

func nap(d time.Duration) { time.Sleep(d) }
