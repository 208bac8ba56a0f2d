package cuda

import (
	"slices"
	"sync/atomic"
	"time"
)

const monitorPeriod = 5 * time.Millisecond

// A monitor asks the driver for faults while work is outstanding, since a fault
// only makes the counters stand still. Asking also starts any work that the driver
// has held back. It is apart from the poller because the driver can block it. An
// idle device has no timer and no goroutine.
type monitor struct {
	device  *device
	armed   atomic.Bool
	flushes atomic.Int64 // calls of flush that no query has followed yet
}

// arm is called after work is queued.
func (m *monitor) arm() {
	if !m.armed.Load() && m.armed.CompareAndSwap(false, true) {
		time.AfterFunc(monitorPeriod, m.check)
	}
}

// flush has the driver asked now, and does not wait for that.
func (m *monitor) flush() {
	if m.flushes.Add(1) > 1 {
		return
	}
	go func() {
		for n := m.flushes.Load(); n > 0; n = m.flushes.Add(-n) {
			m.query()
		}
	}()
}

// query asks about every busy stream, since one may wait for another. It reports
// whether the device still works.
func (m *monitor) query() bool {
	for _, s := range m.device.openStreams() {
		if s.busy() && m.device.call(s.checkFault) != nil {
			return false
		}
	}
	return true
}

func (m *monitor) check() {
	if !m.query() {
		return
	}
	// Work queued before this store found the monitor armed, so look again after it.
	m.armed.Store(false)
	if slices.ContainsFunc(m.device.openStreams(), (*stream).busy) {
		m.arm()
	}
}
