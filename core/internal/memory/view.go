package memory

import (
	"cmp"
	"fmt"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/core/internal/timeline"
)

// A View is a range of an allocation, with the uses that it allows. Nil and the zero value
// allow none.
type View struct {
	alloc        *Allocation
	offset, size int64        // in the segment
	restriction  *restriction // nil if the view allows everything
}

type restriction struct {
	mode  Mode
	only  *Owner // the one stream that may use the view, or nil
	err   error  // why nothing may, if so
	label string

	// extent is set, and nothing else, for the view that owns an allocation that can be resized.
	extent *extent
}

// An Owner is a stream across its connections.
type Owner struct {
	Name string
	ID   uint64 // no other of the device's has it, unless it is 0
}

// A Mode is a set of the flags below.
type Mode uint8

// The modes of a view.
const (
	ReadOnly Mode = 1 << iota
	Unchecked
)

// modes spares most views a restriction of their own.
var modes = [...]restriction{{}, {mode: ReadOnly}, {mode: Unchecked}, {mode: ReadOnly | Unchecked}}

var errNilBuffer = errs.Invalid("the buffer is nil or a zero value")

// Size returns 0 for a view with bad bounds.
func (v *View) Size() int64 {
	if v == nil {
		return 0
	}
	if r := v.restriction; r != nil && r.extent != nil {
		return r.extent.size.Load()
	}
	return v.size
}

// fixed returns a copy of v that keeps the size that v has now.
func (v *View) fixed() View {
	if r := v.restriction; r != nil && r.extent != nil {
		return View{alloc: v.alloc, size: r.extent.size.Load()}
	}
	return *v
}

// Allocation returns nil for a nil or zero View.
func (v *View) Allocation() *Allocation {
	if v == nil {
		return nil
	}
	return v.alloc
}

// Slice returns size bytes of v from offset. Bad bounds fail the use of the result.
func (v *View) Slice(offset, size int64) (part View) {
	if v == nil {
		return part
	}
	part = v.fixed()
	switch {
	case v.Err() != nil || v.alloc == nil:
	case offset < 0 || size < 0 || size > part.size-offset:
		part.size, part.restriction = 0, &restriction{err: part.errOutside(offset, size)}
	default:
		part.offset, part.size = v.offset+offset, size
	}
	return part
}

func (v *View) errOutside(offset, size int64) error {
	parent := v.restriction.name(v.alloc)
	if v.size != v.alloc.owner.Size() && parent == v.alloc.Name() {
		parent = "a view of " + parent
	}
	if end := offset + size; size >= 0 && end >= offset {
		return errs.Invalid("range %d..%d is outside %s of %d bytes", offset, end, parent, v.size)
	}
	return errs.Invalid("a range of %d bytes at offset %d is outside %s of %d bytes", size, offset, parent, v.size)
}

// With returns v with more flags.
func (v *View) With(mode Mode) (w View) {
	if v != nil {
		w = v.fixed()
	}
	switch r := w.restriction; {
	case r == nil:
		w.restriction = &modes[mode]
	case r.only != nil || r.label != "":
		w.restriction = &restriction{mode: r.mode | mode, only: r.only, label: r.label}
	case r.err == nil:
		w.restriction = &modes[r.mode|mode]
	}
	return w
}

// OnlyFor returns v for one stream's commands alone. With nil, its uses give err.
func (v *View) OnlyFor(s *Owner, err error) View {
	w := v.With(0)
	if s == nil {
		w.size, w.restriction = 0, &restriction{err: err}
	} else if r := w.restriction; r.err == nil && r.only == nil {
		w.restriction = &restriction{mode: r.mode, only: s, label: r.label}
	}
	return w
}

// Labelled returns v under a name of its own.
func (v *View) Labelled(label string) View {
	w := v.With(0)
	if r := w.restriction; r.err == nil {
		w.restriction = &restriction{mode: r.mode, only: r.only, label: label}
	}
	return w
}

// name returns how errors speak of a when it is used through a view with r, which may be nil.
func (r *restriction) name(a *Allocation) string {
	if r == nil || r.label == "" {
		return a.Name()
	}
	return fmt.Sprintf("%s (view %q)", a.Name(), r.label)
}

// Is reports whether v has a flag.
func (v *View) Is(mode Mode) bool { return v.restriction != nil && v.restriction.mode&mode != 0 }

// Writable reports whether v is a view that a kernel is taken to write.
func (v *View) Writable() bool {
	return v != nil && v.alloc != nil && !v.Is(ReadOnly) && !v.alloc.Sealed()
}

// Err returns why v allows no use, as when it lies outside its parent.
func (v *View) Err() error {
	if v.restriction == nil {
		return nil
	}
	return v.restriction.err
}

// Conn returns the connection that v was last bound to, or nil for a nil or zero View.
func (v *View) Conn() *conn.Conn {
	if v == nil || v.alloc == nil {
		return nil
	}
	return v.alloc.region().conn()
}

// working returns the current connection of v's device, if that works.
func (v *View) working() (*conn.Conn, error) {
	if v == nil || v.alloc == nil {
		return nil, errNilBuffer
	}
	c := v.alloc.manager().connector.Current()
	return c, c.Err()
}

// Alive is for calls that do not use the memory, and so need not hold it.
func (v *View) Alive() (*conn.Conn, error) {
	c, err := v.working()
	if err != nil {
		return nil, err
	}
	if err := v.Err(); err != nil {
		return nil, err
	}
	m := v.alloc.manager()
	m.mu.Lock()
	defer m.mu.Unlock()
	return c, v.alloc.usableLocked(false)
}

// check tests all that cannot change about a use on c by a stream, or with nil by a blocking call.
func (v *View) check(c *conn.Conn, s *Owner, write bool) error {
	if err := c.Admits(v.Conn(), "buffer"); err != nil {
		return err
	}
	switch r := v.restriction; {
	case r == nil:
		return nil
	case write && r.mode&ReadOnly != 0:
		return errs.Invalid("cannot write through a read-only view of %s", r.name(v.alloc))
	case r.only != nil && r.only != s:
		return errs.Invalid("this view of %s is only for commands on %s", r.name(v.alloc), r.only.Name)
	}
	return v.Err()
}

// Address returns where kernels see the first byte, or [ErrUnbound].
func (v *View) Address() (uint64, error) {
	c, err := v.Alive()
	if err != nil {
		return 0, err
	}
	a := v.alloc
	m := a.manager()
	m.mu.Lock()
	defer m.mu.Unlock()
	r := a.region()
	switch err := cmp.Or(c.Err(), a.usableLocked(false), a.movedLocked()); {
	case err != nil || r.segment == nil:
		return 0, err
	case r.segment.Info.Address == 0:
		return 0, driver.Errorf(driver.ErrUnsupported, "device %q has no addresses", c.Info.Name)
	case r.conn() != c:
		return 0, ErrUnbound
	}
	a.shareLocked()
	a.claimLocked().addressed = true
	return r.segment.Info.Address + uint64(v.offset+r.shift), nil
}

// Alignment returns the largest power of two, up to that of every block, that divides v's address.
func (v *View) Alignment() int64 {
	at := int64(pool.Align)
	if a := v.Allocation(); a != nil && a.Global() {
		at |= int64(a.region().segment.Info.Address) + v.Start()
	} else if a != nil {
		at |= v.Start()
	}
	return at & -at
}

// Overlaps reports whether two views of one allocation have a byte in common.
func (v *View) Overlaps(w *View) bool {
	a := v.Allocation()
	return a != nil && a == w.Allocation() && max(v.offset, w.offset) < min(v.offset+v.Size(), w.offset+w.Size())
}

// Free frees the allocation that v owns. Its errors name the call.
func (v *View) Free() error {
	a := v.Allocation()
	switch {
	case a == nil:
		return errs.In("free", errNilBuffer)
	case a.Global():
		return errs.Invalid("free: global %q belongs to its module", a.site.Label)
	case v != &a.owner:
		return errs.Invalid("free: a view of %s cannot be freed", a.Name())
	}
	m := a.manager()
	m.mu.Lock() // not deferred, on the path of every Free
	if closed := m.connector.Closed(); closed || a.stateLocked() != open {
		err := a.usableLocked(false)
		if m.mu.Unlock(); closed {
			err = errs.ErrDeviceClosed
		}
		return errs.In("free", err)
	}
	m.releases++
	im := a.imageLocked()
	a.freeLocked()
	useless := im != nil && a.imageLocked() == nil
	m.mu.Unlock()
	if useless { // so that the caller finds no trace of it
		im.free()
	}
	return nil
}

// The methods below need a view that has passed a check.

// Start returns the offset in the allocation.
func (v *View) Start() int64 { return v.offset - v.alloc.owner.offset }

// Range is for a command. That of a view that can be resized is its whole reservation. If a recovery has come since the check, the range may be
// the next connection's, but then the command's stream admits nothing more.
func (v *View) Range() driver.Range {
	r := v.alloc.region()
	return driver.Range{Buffer: r.binding.Get().Object, Offset: v.offset + r.shift, Size: v.size}
}

// Bytes needs pinned memory that its connection keeps mapped.
func (v *View) Bytes() []byte {
	if v.size == 0 {
		return nil
	}
	r := v.alloc.region()
	return r.segment.Host.Bytes[v.offset+r.shift:][:v.size:v.size]
}

func (v *View) access() timeline.Access {
	return timeline.Access{Start: v.offset, End: v.offset + v.Size()}
}

func (v *View) kernelWrite() timeline.Access {
	return timeline.Access{Start: v.offset, End: v.offset + v.size, Write: true, Kernel: true}
}
