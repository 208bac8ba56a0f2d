package spin

import (
	"syscall"
	"time"
	"unsafe"
)

// yieldThread lets another thread have the core.
func yieldThread() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }

// nap sleeps for about d, or until a signal. Telling Go's scheduler would double its cost.
func nap(d time.Duration) {
	length := syscall.NsecToTimespec(d.Nanoseconds())
	_, _, _ = syscall.RawSyscall(syscall.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0)
}
