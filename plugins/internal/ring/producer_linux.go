package ring

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/shm"
	"github.com/devmem-go/devmem/internal/spin"
)

// A Producer is the host's end of a ring. Calls of HasRoom, Put, Fits, WantRoom, Write and
// Flush must not overlap each other; nor must calls of Listen.
type Producer struct {
	*memory
	_       [64]byte // keeps the writer off the line that pollers read
	head    uint64   // bytes written, flushed or not
	tail    uint64   // bytes that the plugin had read when last asked
	limit   uint64   // how far the writer may go before it calls extend; it changes this under the trimmer's mu
	trimmer trimmer
	_       [64]byte // and off the next producer's
}

// ahead is how far beyond its records a producer prefetches. The plugin's core holds
// the ring's cache lines from the last lap, and Flush would wait for each to come back.
const ahead = 1 << 10

// NewProducer makes a ring. The plugin needs its Memory and farBell, which the
// caller closes after sending it.
func NewProducer() (p *Producer, farBell *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	farBell = os.NewFile(uintptr(ends[1]), "bell")
	b, err := newBell(ends[0])
	if err != nil {
		return nil, nil, errors.Join(err, farBell.Close())
	}
	region, err := shm.New("devmem-ring", headerBytes+Bytes)
	if err != nil {
		return nil, nil, errors.Join(err, farBell.Close(), b.close())
	}
	return &Producer{memory: newMemory(region, b)}, farBell, nil
}

// Memory returns the file that holds the ring. The producer still owns it.
func (p *Producer) Memory() *os.File { return p.region.File }

// Put encodes c straight into the ring, and reports whether it could. If not, as at the
// ring's end or when it is full, the caller takes the long way: [Append], Fits and Write.
func (p *Producer) Put(c *driver.Command) bool {
	room, n := p.at(p.head), bound(c)
	if n > len(room) || !p.claim(n) {
		return false
	}
	record, err := Append(room[:0], c)
	if len(room) >= ahead+len(record) {
		prefetch(room[ahead:][:len(record)])
	}
	p.head += uint64(len(record))
	runtime.KeepAlive(p)
	return err == nil
}

// HasRoom reports whether Put will find room for all of cmds.
func (p *Producer) HasRoom(cmds []driver.Command) bool {
	n := 0
	for i := range cmds {
		n += bound(&cmds[i])
	}
	return n <= len(p.at(p.head)) && p.claim(n)
}

// claim reports whether n more bytes lie within the writer's limit, which it moves if it can.
func (p *Producer) claim(n int) bool { return p.head+uint64(n) <= p.limit || p.extend(n) }

// Fits reports whether there is room for n bytes. An error means that the
// plugin has broken the protocol.
func (p *Producer) Fits(n int) (bool, error) {
	if p.claim(n) {
		return true, nil
	}
	tail := p.load(&p.header.tail)
	if tail < p.tail || tail > p.head {
		return false, fmt.Errorf("its place in a ring is %d, outside %d..%d", tail, p.tail, p.head)
	}
	p.tail = tail
	return p.extend(n), nil
}

// WantRoom asks for the bell when n bytes, which did not fit, come to fit. The
// caller asks Fits again before it sleeps.
func (p *Producer) WantRoom(n int) { p.store(&p.header.wantTail, p.head+uint64(n)-Bytes) }

// Write adds a record that fits. The plugin sees it after Flush.
func (p *Producer) Write(record []byte) {
	if n := copy(p.at(p.head), record); n < len(record) {
		copy(p.data, record[n:])
	}
	p.head += uint64(len(record))
	runtime.KeepAlive(p)
}

// Flush publishes what has been written, and wakes the plugin if it sleeps.
func (p *Producer) Flush() {
	p.header.head.Store(p.head)
	if p.header.asleep.Load() != awake {
		switch p.header.asleep.Swap(awake) {
		case awake:
		case onFutex:
			spin.Wake(&p.header.asleep)
		default:
			p.bell.ring()
		}
	}
	runtime.KeepAlive(p)
}

// Nudge wakes a plugin that has commands to read, even if it does not seem to sleep.
func (p *Producer) Nudge() {
	if p.load(&p.header.head) != p.load(&p.header.tail) {
		p.bell.ring()
	}
}

// Progress returns how many commands the plugin says have finished, and whether
// the stream has stopped there.
func (p *Producer) Progress() (count uint64, stopped bool) {
	stopped = p.load(&p.header.stopped) != 0
	return p.load(&p.header.count), stopped
}

// Submitting returns what the plugin last gave to [Consumer.Submitting].
func (p *Producer) Submitting() uint64 { return p.load(&p.header.submitting) }

// Cause returns a copy of what the plugin gave to [Consumer.Stop].
func (p *Producer) Cause() []byte {
	defer runtime.KeepAlive(p)
	return bytes.Clone(p.header.cause[:min(p.header.stopped.Load()-1, uint64(len(p.header.cause)))])
}

// WantCount asks for the bell when the count rises to n or past it, in place of
// any earlier request. The caller asks Progress again before it sleeps.
func (p *Producer) WantCount(n uint64) { p.store(&p.header.wantCount, n) }

// Listen waits for the bell, which also rings when the stream stops. An error
// means that one end is closed.
func (p *Producer) Listen() error { return p.bell.wait() }
