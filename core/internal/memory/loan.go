package memory

import (
	"cmp"
	"context"
	"slices"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/timeline"
)

// An Intent is what a blocking call does with its bytes.
type Intent uint8

// The flags of an Intent.
const (
	Reads Intent = 1 << iota
	Writes
	Excludes   // it waits for reads too, as a write does
	OnlyWaits  // it races with nothing: it touches no byte, or does so through an unchecked view
	CallsBack  // it runs the caller's code
	KeepsAwake // a sleep cannot just wait it out, since it shares device memory or runs the caller's code while it uses that
	Resizes    // it is the resize that adds its bytes, or takes them away
)

// A Loan is a blocking call's use of an allocation. Until Return nothing can reuse or unmap it.
type Loan struct {
	Touch
	Intent    Intent
	Conn      *conn.Conn
	Range     driver.Range // its bytes, on Conn
	Contended bool         // some call was handing the backend work when the loan began

	uploading bool
}

// Lend begins a loan of the first size bytes of v. If that has to be bound or woken first, it gives
// [ErrUnbound], and l says what the call would touch.
func (l *Loan) Lend(ctx context.Context, v *View, size int64, intent Intent) error {
	c, err := v.working()
	if err != nil {
		return err
	}
	if err := errs.Context(ctx); err != nil {
		return err
	}
	write := intent&Writes != 0
	if err := v.check(c, nil, write); err != nil {
		return err
	}
	part := v.Slice(0, size)
	if err := part.Err(); err != nil {
		return err
	}
	*l = Loan{Intent: intent, Conn: c}
	l.Alloc, l.Access, l.Unchecked, l.view = v.alloc, part.access(), v.Is(Unchecked), v.restriction
	if l.Write = write; l.Unchecked && intent&CallsBack == 0 { // a transfer must not move stale bytes
		l.Unchecked, l.Intent = false, intent|OnlyWaits
	}
	if err := c.Enter(); err != nil {
		return err
	}
	if err = l.hold(&part); err != nil {
		c.Leave()
	}
	return err
}

// hold keeps the loan's part of the allocation, unless that is gone or asleep.
func (l *Loan) hold(part *View) error {
	a := l.Alloc
	m := a.manager()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := l.Conn.Err(); err != nil {
		return err
	}
	if err := a.usableLocked(l.Write); err != nil {
		return err
	}
	bound := part.Conn() == l.Conn
	if l.Intent&Resizes == 0 {
		if err := l.withinLocked(); err != nil {
			return err
		}
	} else if !bound || l.End > a.blockSizeLocked() { // a recovery has taken what the resize had mapped
		return m.loss
	}
	if !bound || a.sleepsLocked() {
		return ErrUnbound
	}
	if a.holdLocked(); a.claims.extent != nil {
		a.claims.extent.loans = append(a.claims.extent.loans, l.End)
	}
	if a.claims.loans++; l.Intent&KeepsAwake != 0 {
		a.claims.needed++
	}
	l.Range, l.Contended = part.Range(), len(m.sending) > 0
	return nil
}

// Overwrites reports whether the call replaces some bytes without reading them.
func (l *Loan) Overwrites() bool { return l.Intent&(Reads|Writes) == Writes && l.Start < l.End }

// WaitsAs returns the access whose conflicts the call waits for.
func (l *Loan) WaitsAs() timeline.Access {
	return timeline.Access{Start: l.Start, End: l.End, Write: l.Intent&(Writes|Excludes) != 0}
}

// WaitForSenders waits for the calls that are handing the backend conflicting work, which
// Wait would not know of.
func (l *Loan) WaitForSenders(ctx context.Context) error {
	var commits []chan struct{}
	a, access := l.Alloc, l.WaitsAs()
	a.manager().locked(func() {
		for _, s := range a.manager().sending {
			if !l.Unchecked && s.work.conflicts(a, access) {
				commits = append(commits, s.doneLocked())
			}
		}
	})
	return awaitAll(ctx, commits)
}

func awaitAll(ctx context.Context, commits []chan struct{}) error {
	for _, done := range commits {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (w *Work) conflicts(a *Allocation, access timeline.Access) bool {
	if a.Global() && access.Start < access.End && slices.Contains(w.Modules, a.Module()) {
		return true
	}
	return slices.ContainsFunc(w.Touches, func(t Touch) bool {
		return t.Alloc == a && (t.Write || access.Write) && max(t.Start, access.Start) < min(t.End, access.End)
	})
}

// Wait waits for the noted work that conflicts with the loan, and fails if the call would
// read bytes that are lost, or whose write failed.
func (l *Loan) Wait(ctx context.Context) error {
	if l.Start == l.End {
		return nil
	}
	c, a, read := l.Conn, l.Alloc, timeline.Access{Start: l.Start, End: l.End}
	var earlier, inputs []timeline.Point // must be over; must have succeeded
	a.manager().locked(func() {
		if c.Err() != nil { // a recovery may have taken the block
			return
		}
		if access := l.WaitsAs(); access.Write && !l.Unchecked {
			earlier = a.claims.uses.Conflicts(nil, access)
		}
		if l.Intent&Reads != 0 && !l.Unchecked {
			inputs = a.claims.uses.Conflicts(nil, read)
		}
		earlier = append(earlier, a.fenceLocked()...)
	})
	if err := WaitOut(ctx, c, earlier); err != nil {
		return err
	}
	for _, p := range inputs {
		if err := c.Wait(ctx, p); err != nil {
			return err
		}
	}
	var failure *timeline.Failure
	if l.Intent&Reads != 0 && a.manager().failedLines.Load() != 0 {
		a.manager().locked(func() { failure = a.failuresLocked().ReadBy(read) })
	}
	if failure != nil {
		return c.Explain(a.errUnwritten(l.Name(), failure))
	}
	return c.Err() // a recovery forgets both work and failures
}

// WaitOut waits until some work is over. Work that failed is over too, unless the failure is the device's.
func WaitOut(ctx context.Context, c *conn.Conn, work []timeline.Point) error {
	for _, p := range work {
		if err := c.Wait(ctx, p); err != nil && (c.Err() != nil || !p.Settled()) {
			return err
		}
	}
	return nil
}

// BeginWrite comes before the call's bytes start to land. No stream knows of that write,
// so it is noted for Seal and for a recovery.
func (l *Loan) BeginWrite() error {
	r := l.Alloc.region()
	if !r.durable || l.Intent&Resizes != 0 { // whose bytes are not yet the buffer's
		return nil
	}
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	if err := cmp.Or(l.Conn.Err(), l.Alloc.writableLocked()); err != nil {
		return err
	}
	r.m.uploads, l.uploading = append(r.m.uploads, l.Touch), true
	return nil
}

// Return ends the loan. It fails if the bytes landed, but a recovery gave them up before it heard so.
func (l *Loan) Return(succeeded bool) (err error) {
	defer l.Conn.Leave()
	a := l.Alloc
	m := a.manager()
	m.mu.Lock()
	defer m.mu.Unlock()
	defer a.dropLocked()
	if a.claims.loans--; l.Intent&KeepsAwake != 0 {
		a.claims.needed--
	}
	m.stirLocked()
	if e := a.claims.extent; e != nil {
		i := slices.Index(e.loans, l.End)
		e.loans = slices.Delete(e.loans, i, i+1)
	}
	if l.Overwrites() && l.Conn.Retired() && !a.Pinned() {
		return l.Conn.Err()
	}
	if succeeded {
		a.noteUseLocked()
	}
	if succeeded && l.Overwrites() {
		a.claims.uses.Note(l.Access, timeline.Point{})
	}
	if l.uploading && (succeeded || l.Conn.Err() == nil) {
		i := slices.Index(m.uploads, l.Touch)
		m.uploads = slices.Delete(m.uploads, i, i+1)
	}
	return nil
}
