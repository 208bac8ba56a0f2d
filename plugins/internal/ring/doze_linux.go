package ring

import (
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/devmem-go/devmem/internal/spin"
)

// The values of the header's asleep.
const (
	awake   = 0
	onBell  = 1
	onFutex = 2 // on the low half of asleep itself
)

// napTime keeps a consumer's core warm, without which its next launch takes three times as long.
const napTime = 100 * time.Microsecond

var dozeTime = spin.DozeTime // tests change it

// doze naps on the futex, and reports whether commands are pending.
func (c *Consumer) doze() bool {
	c.store(&c.header.asleep, onFutex)
	nap := unix.NsecToTimespec(napTime.Nanoseconds())
	// Once the host or Close has changed the word, no wait on it would block.
	for start := time.Now(); c.load(&c.header.asleep) == onFutex && !c.Pending() && time.Since(start) < dozeTime; {
		c.futex(futexWait, onFutex, &nap)
	}
	return c.Pending()
}

const futexWait, futexWake = 0, 1

// futex is too short to tell Go's scheduler of, which would wake other threads each time. A
// failure only ends a nap early, or leaves one to end by itself.
func (m *memory) futex(op, value uintptr, timeout *unix.Timespec) {
	_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&m.header.asleep)), op, value, uintptr(unsafe.Pointer(timeout)), 0, 0)
	runtime.KeepAlive(m)
}
