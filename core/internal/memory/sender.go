package memory

import (
	"slices"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/order"
	"github.com/devmem-go/devmem/core/internal/timeline"
	"github.com/devmem-go/devmem/internal/tally"
)

// A Sender is a stream as the manager knows it. One caller at a time has its work admitted,
// hands that to the backend, and commits it. Nothing is noted before the commit, so a call
// that is cancelled or refused changes nothing.
type Sender struct {
	Line *timeline.Line // nil for the stream of a graph's body

	// Private says that its work names nothing, and that its owner closes it only when no call
	// is in progress. Admit and Commit then need no lock, for which the many goroutines of one
	// transfer would take turns.
	Private bool

	owner  *Owner
	conn   *conn.Conn
	object *Object

	// Guarded by m.mu.
	issued    uint64      // commands that have a count; whoever may commit can read it, and if Private write it
	skipped   uint64      // how many of the last of those belong to no work
	transfers tally.Sum   // of those
	work      *Work       // from Admit to Commit
	call      *order.Call // of that work, or nil
	flights   []Flight
	place     int           // in m.sending, meanwhile
	freed     []*Allocation // of those that the work names, the ones that were freed meanwhile
	done      chan struct{} // closed by Commit; nil if nobody waits for that
}

// NewSender returns the sender of a backend's stream, or with nil that of a graph's body.
// Release is called once it is closed, and its work and every wait for that have settled.
func (m *Manager) NewSender(c *conn.Conn, stream driver.Stream, owner *Owner, errClosed error, release func() error) *Sender {
	s := &Sender{owner: owner, conn: c, object: m.NewObject(c, errClosed, nil)}
	if stream != nil {
		s.Line = timeline.NewLine(stream, s.object, &m.failedLines)
		s.Line.Ended = c.Err
		s.object.atEnd = func() { s.object.uses.Add(s.endLocked()) }
		s.object.release = func() error {
			m.locked(func() { s.Line.Follows, s.flights = nil, nil }) // or one event would keep a whole chain of streams
			return release()
		}
	}
	return s
}

// Close returns at once.
func (s *Sender) Close() error { return s.object.Close() }

// Abandon lets go of what a sender on a lost connection kept in order to be released.
func (s *Sender) Abandon() {
	s.object.m.mu.Lock()
	defer s.object.m.mu.Unlock()
	s.object.release, s.object.atEnd, s.object.uses, s.Line.Follows, s.flights = nil, nil, nil, nil, nil
}

// Issued returns how many commands have a count. Only the caller whose turn it is may ask.
func (s *Sender) Issued() uint64 { return s.issued }

// End returns the point after the work so far, and an error if the stream is closed.
func (s *Sender) End() (timeline.Point, error) {
	s.object.m.mu.Lock()
	defer s.object.m.mu.Unlock()
	if s.object.state != open {
		return timeline.Point{}, s.object.errClosed
	}
	return timeline.Point{Line: s.Line, Count: s.issued - s.skipped}, nil
}

// Transfers returns the counts of the work so far.
func (s *Sender) Transfers() tally.Sum {
	s.object.m.mu.Lock()
	defer s.object.m.mu.Unlock()
	return s.transfers
}

func (s *Sender) endLocked() timeline.Point { return timeline.Point{Line: s.Line, Count: s.issued} }

// Check returns why the stream cannot take w, if that is known.
func (s *Sender) Check(w *Work) error {
	s.object.m.mu.Lock()
	defer s.object.m.mu.Unlock()
	return s.checkLocked(w)
}

func (s *Sender) checkLocked(w *Work) error {
	err := s.checkObjectsLocked(w)
	for i := 0; i < len(w.Touches) && err == nil; i++ {
		err = w.checkTouchLocked(&w.Touches[i])
	}
	return err
}

func (w *Work) checkTouchLocked(t *Touch) error {
	if w.Graph == nil { // a graph keeps what is freed
		if err := t.Alloc.usableLocked(t.Write); err != nil {
			return t.Role.Blame(err)
		}
	}
	return t.Role.Blame(t.withinLocked())
}

func (s *Sender) checkObjectsLocked(w *Work) error {
	o := s.object
	switch {
	case s.conn.Ended():
		return s.conn.Err()
	case o.state != open:
		return o.errClosed
	case s.Line != nil && s.Line.Failed() != nil:
		return s.conn.Explain(s.Line.Failed())
	case w.Graph != nil && w.Graph.state != open:
		return w.Graph.errClosed
	case w.Graph == nil && len(w.Modules) > 0 && w.Modules[0].state != open:
		return w.Modules[0].errClosed
	}
	return nil
}

// Admit checks that all that w names is alive and that it reads only data, and keeps all that
// until Commit. If the stream must first follow a fence, it only returns that, and if something
// must first be woken, [ErrUnbound]. The call may be nil.
func (s *Sender) Admit(w *Work, call *order.Call) (fence timeline.Point, err error) {
	if s.Private {
		if s.conn.Ended() {
			return fence, s.conn.Err()
		}
		return fence, s.conn.Explain(s.Line.Failed())
	}
	m := s.object.m
	m.mu.Lock() // not deferred, on the path of every command
	if fence, err = s.examineLocked(w); err == nil && fence.Line == nil {
		s.holdLocked(w, call)
	}
	m.mu.Unlock()
	return fence, err
}

func (s *Sender) examineLocked(w *Work) (fence timeline.Point, err error) {
	if err := s.checkObjectsLocked(w); err != nil {
		return fence, err
	}
	for i := range w.Touches {
		t := &w.Touches[i]
		if c := t.Alloc.claims; c == nil || c.state == open && !c.frozen && !c.fenced && c.extent == nil && c.sleeper == nil {
			continue
		}
		if err := w.checkTouchLocked(t); err != nil {
			return fence, err
		}
		if t.Alloc.sleepsLocked() {
			return fence, ErrUnbound
		}
		for _, p := range t.Alloc.fenceLocked() {
			if !s.Line.After(p) {
				return p, s.checkLocked(w)
			}
		}
	}
	if s.object.m.failedLines.Load() != 0 {
		err = s.conn.Explain(w.checkInputsLocked())
	}
	return fence, err
}

// AdmitWait is Admit for work that is a wait. It admits none that is needless, nor one
// whose point has failed, for which it returns that error.
func (s *Sender) AdmitWait(w *Work) (admitted bool, err error) {
	s.object.m.mu.Lock()
	defer s.object.m.mu.Unlock()
	if err := s.checkObjectsLocked(w); err != nil || w.After.Line == s.Line {
		return false, err
	}
	if settled, err := w.After.Poll(); settled || s.Line.After(w.After) {
		return false, s.conn.Explain(err)
	}
	s.holdLocked(w, nil)
	return true, nil
}

// holdLocked leaves the buffers to holdForSendersLocked, since one is seldom freed meanwhile.
func (s *Sender) holdLocked(w *Work, call *order.Call) {
	m := s.object.m
	s.work, s.call, s.place = w, call, len(m.sending)
	*Extend(&m.sending) = s
	s.object.holds++
	if o := w.object(); o != nil {
		o.holds++
	}
}

// object returns the one graph, module or other stream that keeps what w names.
func (w *Work) object() *Object {
	switch {
	case w.Graph != nil:
		return w.Graph.Object
	case len(w.Modules) > 0:
		return w.Modules[0]
	case w.After.Line != nil:
		return w.After.Line.Owner.(*Object)
	}
	return nil
}

// holdForSendersLocked keeps an allocation that is being freed for the admitted work that names it.
func (m *Manager) holdForSendersLocked(a *Allocation) {
	for _, s := range m.sending {
		if s.work.Graph == nil && slices.ContainsFunc(s.work.Touches, func(t Touch) bool { return t.Alloc == a }) {
			a.holdLocked()
			s.freed = append(s.freed, a)
		}
	}
}

// Commit gives n commands of the admitted work their counts, and notes that it is over after
// the last. With 0 it notes nothing. The call is as for Admit, and may say more.
func (s *Sender) Commit(n uint64, call *order.Call) {
	if s.Private {
		s.issued += n
		return
	}
	m, w := s.object.m, s.work
	m.mu.Lock() // not deferred, on the path of every command
	if n > 0 {
		s.commitLocked(w, n, call)
	}

	last := len(m.sending) - 1
	if moved := m.sending[last]; moved != s {
		m.sending[s.place], moved.place = moved, s.place
	}
	m.sending[last] = nil
	m.sending, s.work = m.sending[:last], nil
	for _, a := range s.freed {
		a.dropLocked()
		s.freed = nil
	}
	if o := w.object(); o != nil {
		o.dropLocked()
	}
	s.object.dropLocked()
	if s.done != nil {
		close(s.done)
		s.done = nil
	}
	m.mu.Unlock()
}

// AdmitAndCommit takes both steps at once, for n commands that the backend has promised to take. It
// reports false, and notes nothing, if Admit would return a fence or an error.
func (s *Sender) AdmitAndCommit(w *Work, n uint64, call *order.Call) bool {
	m := s.object.m
	m.mu.Lock() // not deferred, on the path of every command
	fence, err := s.examineLocked(w)
	admitted := err == nil && fence.Line == nil
	if admitted {
		s.commitLocked(w, n, call)
	}
	m.mu.Unlock()
	return admitted
}

func (s *Sender) commitLocked(w *Work, n uint64, call *order.Call) {
	if w.After.Line != nil {
		s.Line.Follow(s.issued+1, w.After)
	}
	if s.issued, s.skipped = s.issued+n, 0; call != nil {
		s.noteFlightLocked(call)
	}
	w.CountIn(&s.transfers)
	w.noteLocked(s.endLocked())
	if s.Line.Failed() != nil { // its writes have failed, in buffers that may have been looked at since
		s.object.m.failedLines.Add(1)
	}
}

// doneLocked returns a channel that is closed when the admitted work has been committed.
func (s *Sender) doneLocked() chan struct{} {
	if s.done == nil {
		s.done = make(chan struct{})
	}
	return s.done
}

// Skip gives a count to a command that the backend has taken ahead of the admitted work, and that names nothing.
func (s *Sender) Skip() { s.object.m.locked(func() { s.issued, s.skipped = s.issued+1, s.skipped+1 }) }
