package spin

import "syscall"

// yieldThread lets another thread have the core.
func yieldThread() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
