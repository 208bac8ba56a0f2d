package memory

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/gate"
	"github.com/devmem-go/devmem/core/internal/pool"
)

// Options configure a [Manager].
type Options struct {
	DeviceLimit, PinnedLimit int64
	IdleLimit                int64 // 0 for none
	ProcessPinnedLimit       int64 // for all devices together, unless PinnedLimit is higher

	// OutOfMemory makes the caller's error.
	OutOfMemory func(Shortage) error

	// Discarded is told of the discarded bytes of an allocation that is waking.
	Discarded func(*conn.Conn, *View)
}

// A Manager has the memory of one device, across its connections.
type Manager struct {
	connector   *conn.Connector
	options     Options
	heaps       [kinds]*heap
	failedLines atomic.Uint64 // changes whenever a stream is first seen to have failed

	pressure     gate.Gate  // held while a pressure function runs
	sweeping     gate.Gate  // held while objects are released
	spareMapping sync.Mutex // held to map or unmap pieces on a connection that is not the current one
	releasing    sync.Mutex // held while a watch releases what a collected handle held

	_ [64]byte // keeps the lock off the lines that every call reads without it

	mu        sync.Mutex // guards the following fields, the heaps, and every allocation's claims, Object and Sender
	slab      *[slabSize]Allocation
	slabLeft  int
	sending   []*Sender                // those that have been admitted, and have not committed
	lasting   map[*Allocation]struct{} // the durable and pinned ones that have a claim on memory
	graphs    map[*Graph]struct{}      // those that hold memory
	ended     []*Object                // those that are to be released, once their work has settled
	sweeper   bool                     // a goroutine is seeing to that
	releases  uint64                   // of buffers and graphs, by their owners or by a sleep
	callbacks []*PressureFunc          // replaced, never changed in place
	uploads   []Touch                  // to durable buffers: those in progress, and those that a loss has cut short
	loss      error                    // of the latest connection to be retired
	asleep    map[string]*dormitory    // by label
	stirred   chan struct{}            // closed when a sleep, a wake or a shrink may be able to go on; nil if none waits
	watches   map[*watch]struct{}
	collected time.Time // when a collection last freed nothing
}

// New returns a manager that holds nothing yet.
func New(k *conn.Connector, o Options) *Manager {
	m := &Manager{
		connector: k, options: o, pressure: gate.New(1), sweeping: gate.New(1),
		lasting: map[*Allocation]struct{}{}, graphs: map[*Graph]struct{}{}, watches: map[*watch]struct{}{},
		asleep: map[string]*dormitory{},
	}
	for kind, limit := range [...]int64{Device: o.DeviceLimit, Pinned: o.PinnedLimit, Slots: pool.MaxSize} {
		m.heaps[kind] = &heap{m: m, kind: Kind(kind), limit: limit, idleLimit: o.IdleLimit, resizing: gate.New(1), pool: pool.New()}
	}
	return m
}

// Release lets go of the host's part of all memory, as a [conn.Keeper] does.
func (m *Manager) Release() (err error) {
	var segments []*pool.Segment
	m.locked(func() {
		for w := range m.watches { // its cleanup keeps the manager, which may keep the handle
			m.unwatchLocked(w)
		}
		for _, h := range m.heaps {
			segments = append(segments, h.pool.Segments()...)
		}
	})
	for _, s := range segments {
		err = errors.Join(err, s.Discard())
	}
	m.heaps[Pinned].refund(pool.MaxSize) // for any that the backend failed to close
	return err
}

// locked runs part of a function under mu.
func (m *Manager) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// A life is the one account of how a buffer, stream, module or graph ends. What is behind
// the handle goes when that is no longer open and nothing holds it.
type life struct {
	state state
	holds int32 // graphs, and calls in progress
}

type state uint8

const (
	open   state = iota
	closed       // by its owner's Free or Close
	ended        // nothing holds a closed Object, and its release waits only for its work
)

func (l *life) overLocked() bool { return l.holds == 0 && l.state == closed }
