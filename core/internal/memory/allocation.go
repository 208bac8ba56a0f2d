package memory

import (
	"fmt"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/ledger"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/core/internal/timeline"
)

// An Allocation is the memory behind a buffer and all its views. It is never
// reused, so that a stale handle is always known for one. That makes it the garbage
// of each Alloc, and it is kept to one cache line.
type Allocation struct {
	owner View // the handle that may free it
	at    regionPointer
	site  *ledger.Site

	// Guarded by m.mu.
	block  *pool.Block
	claims *claims // nil until there is one
}

// claims is all that may keep an allocation from a use, or its block from the next user.
type claims struct {
	life
	fenced    bool // the block may have a fence
	frozen    bool // it is sealed, or being sealed
	moved     bool // a recovery has taken it from the address that was given out
	addressed bool // its address has been given out
	shared    bool // another device may have its memory
	scratch   bool // its bytes never matter to a later command, as those of a graph's temporaries
	unlisted  bool // the ledger counts it as held, and not as live, since a recovery
	resident  bool // it never sleeps
	restored  bool // see Restored

	graphWrites int32 // graphs that may write to it
	needed      int32 // calls that keep it awake
	loans       int32
	sleeper     *sleeper // nil while it is awake
	image       *image   // of one that is sealed and awake, for its next sleep; or nil
	uses        timeline.Uses

	local  *local           // set while only the body of a graph, which allocated it, has used it
	notes  *conn.Bound[any] // see Notes
	extent *extent          // nil unless it can be resized
	again  *rebinding       // nil until it has been lost, or if it was allocated with the default options
}

// recycled stands for the claims on every allocation whose block is back in its pool.
var recycled = &claims{life: life{state: closed}}

// slabSize is how many allocations are made at once, which is much cheaper than one
// by one. A live one keeps the others from the collector.
const slabSize = 8

// Whole returns the handle that owns a.
func (a *Allocation) Whole() *View { return &a.owner }

// Base returns the offset that the accesses to a give its first byte.
func (a *Allocation) Base() int64 { return a.owner.offset }

// Label returns the caller's name for a.
func (a *Allocation) Label() string { return a.site.Label }

// Name returns how errors speak of a.
func (a *Allocation) Name() string { return errs.Named("buffer", a.site.Label) }

// blockSizeLocked returns what the ledger counts.
func (a *Allocation) blockSizeLocked() int64 {
	switch r := a.region(); {
	case a.ownsSegment():
		return a.countedLocked().block.Size()
	case a.claims != nil && a.claims.sleeper != nil && a.claims.sleeper.vacated:
		return 0
	default:
		return roundUp(a.owner.size, r.unit)
	}
}

// ownsSegment reports whether a's block is just as large as the memory that is mapped behind it.
func (a *Allocation) ownsSegment() bool {
	r := a.region()
	return r.page != 0 || r.durable && r.segment != nil
}

// Notes returns a value that stays with a for as long as c is its connection, and
// is made by create. The caller holds a.
func (a *Allocation) Notes(c *conn.Conn, create func() any) any {
	m := a.manager()
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.Retired() || a.claims == recycled {
		return create()
	}
	claims := a.claimLocked()
	if claims.notes == nil || claims.notes.Conn != c {
		claims.notes = &conn.Bound[any]{Conn: c, Object: create()}
	}
	return claims.notes.Object
}

// Abandon frees an allocation that no caller has. It may be freed already.
func (a *Allocation) Abandon() { a.manager().locked(a.freeLocked) }

// Fence makes every user of a new allocation follow a point on c.
func (a *Allocation) Fence(c *conn.Conn, p timeline.Point) error {
	r := a.region()
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if err := c.Err(); err != nil { // a recovery may have taken the block
		return err
	}
	if s := a.claimLocked().sleeper; s == nil || !s.asleep { // or else the sleep has waited for p
		r.heap.pool.AddFence(a.block, p)
		a.claims.fenced = true
	}
	return nil
}

// errUnwritten reports a use, by way of name, of bytes that are lost or whose write has failed.
func (a *Allocation) errUnwritten(name string, f *timeline.Failure) error {
	bytes := fmt.Sprintf("bytes %d..%d of %s", f.Start-a.owner.offset, f.End-a.owner.offset, name)
	if f.Value.Lost {
		return driver.Errorf(driver.ErrDataLost, "%s are lost, until a fill, copy or upload covers them or they are discarded: %w", bytes, f.Value.Err)
	}
	return fmt.Errorf("%s mean nothing until a fill, copy or upload covers them, since their write failed: %w", bytes, f.Value.Err)
}

// claimLocked needs an allocation that is open or held.
func (a *Allocation) claimLocked() *claims {
	if a.claims == nil {
		a.claims = new(claims)
	}
	return a.claims
}

func (a *Allocation) stateLocked() state {
	if a.claims == nil {
		return open
	}
	return a.claims.state
}

func (a *Allocation) usableLocked(write bool) error {
	switch state := a.stateLocked(); {
	case state == closed && a.Global():
		return errs.Closed("the module of global %q is closed", a.site.Label)
	case state == closed:
		return errs.Closed("%s was freed", a.Name())
	case write:
		return a.writableLocked()
	}
	return nil
}

func (a *Allocation) writableLocked() error {
	switch {
	case a.claims == nil || !a.claims.frozen:
		return nil
	case a.Sealed():
		return errs.Invalid("cannot write to %s, which is sealed", a.Name())
	}
	return errs.Invalid("cannot write to %s, which is being sealed; a kernel that only reads it needs a read-only view", a.Name())
}

// failuresLocked returns the bytes of a that are lost, or whose write has failed, or nil.
func (a *Allocation) failuresLocked() *timeline.Failures {
	r := a.region()
	if r.goneLocked() {
		a.noteLossLocked()
	}
	if a.claims == nil || a.claims == recycled {
		return nil
	}
	return a.claims.uses.Failures(r.m.failedLines.Load())
}

// fenceLocked returns the work that every user of a must follow: what earlier users of
// its block have queued, and its own zeroing. It is valid while the lock is held.
func (a *Allocation) fenceLocked() timeline.Set {
	if a.claims == nil || !a.claims.fenced {
		return nil
	}
	fence := a.region().heap.pool.Fence(a.countedLocked().block)
	a.claims.fenced = len(fence) > 0
	return fence
}

// countedLocked returns the allocation that has a's block and its line in the ledger.
func (a *Allocation) countedLocked() *Allocation {
	if a.claims != nil && a.claims.again != nil && a.claims.again.standIn != nil {
		return a.claims.again.standIn
	}
	return a
}

// shareLocked notes that a's place in memory is known outside the body that may have allocated it.
func (a *Allocation) shareLocked() {
	if a.claims != nil && a.claims.local != nil {
		a.claims.local = nil
	}
}

func (a *Allocation) holdLocked() {
	a.claimLocked().holds++
	a.shareLocked()
	if module := a.Module(); module != nil {
		module.holds++
	}
}

func (a *Allocation) dropLocked() {
	a.claims.holds--
	switch r := a.region(); {
	case r.module != nil:
		r.module.dropLocked()
	case !a.claims.overLocked():
	case r.goneLocked():
		a.forgetSleepLocked()
	default:
		a.recycleLocked(a.blockSizeLocked())
	}
}

// freeLocked does nothing to an allocation that is not open.
func (a *Allocation) freeLocked() {
	if a.stateLocked() != open {
		return
	}
	r := a.region()
	if len(r.m.sending) > 0 {
		r.m.holdForSendersLocked(a)
	}
	if a.claims != nil && a.claims.local != nil {
		a.claims.local.freeLocked()
	}
	if r.module != nil || r.goneLocked() {
		if a.claimLocked().state = closed; a.claims.overLocked() {
			a.forgetSleepLocked()
		}
		return
	}
	size := a.blockSizeLocked()
	c := a.claims
	if c == nil || !c.unlisted {
		r.heap.ledger.Free(a.countedLocked().site, a.sizeLocked(), size)
	}
	if c != nil && c.holds > 0 {
		c.state = closed
	} else {
		a.recycleLocked(size)
	}
}

// recycleLocked returns a freed block of some size to its pool, once nobody can name it in new work.
func (a *Allocation) recycleLocked(size int64) {
	r := a.region()
	h := r.heap
	var uses *timeline.Uses
	if c := a.claims; c != nil {
		if standIn := a.countedLocked(); standIn != a {
			if c.again.unwatch != nil {
				c.again.unwatch()
			}
			standIn.recycleLocked(standIn.blockSizeLocked())
			a.claims = recycled
			return
		}
		if c.sleeper != nil && c.sleeper.vacated {
			h.pool.PutAsleep(a.block)
			h.noteFreeLocked(r)
			a.block = nil
		}
		if c.shared {
			h.shared -= size
		}
		if a.forgetSleepLocked(); c.fenced || !c.uses.Settled() {
			uses = &c.uses
		}
	}
	h.ledger.Release(a.site, size)
	if a.block != nil {
		if r.compressed {
			h.declined.reconsiderLocked()
		}
		if uses != nil || r.compressed || r.page != 0 || r.durable || !h.pool.Shelve(pool.Spot{Block: a.block, Segment: r.segment, Offset: a.owner.offset}, size) {
			h.pool.Put(a.block, uses, a.site.Label)
		}
		h.noteFreeLocked(r)
	}
	if r.lasting {
		delete(r.m.lasting, a)
	}
	a.block, a.claims = nil, recycled
}
