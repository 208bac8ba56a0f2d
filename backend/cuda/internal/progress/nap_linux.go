package progress

import (
	"time"

	"golang.org/x/sys/unix"
)

// nap sleeps for about d. In an idle process time.Sleep takes at least a
// millisecond, which is 5% of a 1 GiB copy.
func nap(d time.Duration) {
	length := unix.NsecToTimespec(d.Nanoseconds())
	_ = unix.Nanosleep(&length, nil) // a signal only brings the next poll forward
}
