package spin

import (
	"time"

	"golang.org/x/sys/unix"
)

// Nap sleeps for about d. In an idle process time.Sleep takes at least a
// millisecond, which is 5% of a 1 GiB copy.
func Nap(d time.Duration) {
	length := unix.NsecToTimespec(d.Nanoseconds())
	_ = unix.Nanosleep(&length, nil) // a signal only brings the next poll forward
}
