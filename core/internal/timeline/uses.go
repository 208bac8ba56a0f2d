package timeline

import (
	"cmp"
	"errors"
	"slices"

	"github.com/devmem-go/devmem/core/driver"
)

// An Access is a read or a write of the bytes from Start up to End.
type Access struct {
	Start, End int64

	// Pitch, if it is not zero, says that only rows are touched, which start this far
	// apart. The last row ends at End.
	Pitch int32

	Write  bool
	Kernel bool // the write is a kernel's, which may read the bytes and leave them as they are
}

// Rows yields the start and the end of each run of bytes that is touched.
func (a Access) Rows(yield func(start, end int64) bool) {
	start, end, pitch := a.Start, a.End, int64(a.Pitch)
	if pitch != 0 {
		end = start + (a.End-a.Start)%pitch
	}
	for yield(start, end) && end < a.End {
		start, end = start+pitch, end+pitch
	}
}

func (a *Access) overlaps(b Access) bool { return max(a.Start, b.Start) < min(a.End, b.End) }

// repairs reports whether a makes up for the failed write b wherever their extents overlap. A kernel
// may add to what it finds, so it repairs only what a kernel was to write.
func (a *Access) repairs(b *Access) bool {
	return a.Write && (!a.Kernel || b.Kernel) && (a.Pitch == 0 || *a == *b)
}

// within takes one branch: with scattered ranges, either half is a toss-up.
func (a *Access) within(start, end int64) bool { return (a.Start-start)|(end-a.End) >= 0 }

type use struct {
	Access
	Point
}

// Uses is the work on one buffer that is not known to have finished, range by
// range, oldest first. A write that failed stays until its bytes are written
// again, so that nobody reads them as its result. The zero value is empty, and a
// Uses must not be copied.
type Uses struct {
	list  []use
	first [2]use // backs the list of most buffers

	replayed bool // a graph has used the buffer

	discarded *Spans[struct{}] // and not written since; it may be nil

	failed  *Failures // nil unless a write has failed, or bytes are lost
	audited uint64    // how many lines had failed when Failures last looked

	// unrestored is the lost bytes, and those whose new write has yet to succeed. It may be nil.
	unrestored *Spans[Cause]
}

const (
	// lookBack is how many recent uses a new one may replace. Loops touch the same
	// few ranges, so this keeps the list short at a constant cost.
	lookBack = 8

	// A longer list than this shows that the ranges are scattered, and a new use would look in vain.
	mostToLookBack = 4 * lookBack

	// With replays, a list this long is also searched for repeats that lie further apart.
	leastToCompact = 64
)

// Renew is Note for an access that repeats the last, as in most loops. It reports false, and does
// nothing, for any other.
func (u *Uses) Renew(a *Access, p Point) bool {
	if n := len(u.list); n > 0 && u.failed == nil && u.discarded == nil {
		if last := &u.list[n-1]; last.Line == p.Line && last.Access == *a {
			last.Count = p.Count
			return true
		}
	}
	return false
}

// NoteReplay is Note for one of a graph's accesses, of which a queue can hold any number.
func (u *Uses) NoteReplay(a Access, p Point) {
	u.replayed = true
	u.Note(a, p)
}

// Note records an access that is over at p. The zero Point stands for the host.
func (u *Uses) Note(a Access, p Point) {
	var recent []use
	if n := len(u.list); n <= mostToLookBack {
		recent = u.list[max(n-lookBack, 0):]
	}
	i := len(recent) - 1
	for start, end := a.Start, a.End; i >= 0; i-- {
		if old := &recent[i]; old.within(start, end) && old.Line == p.Line && (!old.Write || a.repairs(&old.Access)) {
			break // whatever conflicts with that conflicts with a, which repairs every failed write that it does
		}
	}
	switch {
	case i < 0:
		if len(u.list) == cap(u.list) {
			u.makeRoom()
		}
		u.list = u.list[:len(u.list)+1]
	case i < len(recent)-1:
		copy(recent[i:], recent[i+1:])
	}
	last := &u.list[len(u.list)-1]
	last.Access, last.Point = a, p
	if u.failed != nil { // only now, since making room may have found earlier failures
		u.failed.Repair(a)
	}
	if u.discarded != nil && a.Write {
		if u.discarded.cutRows(a); u.discarded.Empty() {
			u.discarded = nil
		}
	}
}

// makeRoom leaves at least half of the list free, which pays for the next pruning.
func (u *Uses) makeRoom() {
	if cap(u.list) == 0 {
		u.list = u.first[:0]
	} else if len(u.list) >= lookBack {
		u.prune()
	}
	if u.replayed && len(u.list) >= leastToCompact {
		u.compact()
	}
	u.list = slices.Grow(u.list, len(u.list))
}

// compact keeps only the latest of equal accesses on each line, so that the list follows
// the ranges in use and not the depth of the queues.
func (u *Uses) compact() {
	latest := make(map[use]uint64, len(u.list))
	key := func(old use) use { return use{old.Access, Point{Line: old.Line}} }
	for _, old := range u.list {
		latest[key(old)] = old.Count
	}
	u.list = slices.DeleteFunc(u.list, func(old use) bool { return old.Count < latest[key(old)] })
}

// Conflicts appends to points the latest unsettled use on each line that a must follow.
func (u *Uses) Conflicts(points []Point, a Access) []Point {
	u.prune()
	for _, old := range slices.Backward(u.list) {
		if (a.Write || old.Write) && a.overlaps(old.Access) && !Set(points).Covers(old.Point) {
			points = append(points, old.Point)
		}
	}
	return points
}

// Failures returns the failures that are not repaired, or nil. It looks
// at the uses only if failedLines, the count that their lines keep, has changed.
func (u *Uses) Failures(failedLines uint64) *Failures {
	if u.audited != failedLines {
		u.prune()
		// Behind a failed Check commands go on running, and fail as they end.
		if !slices.ContainsFunc(u.list, func(old use) bool { return old.Line.Failed() != nil }) {
			u.audited = failedLines
		}
	}
	if u.failed != nil && u.failed.isEmpty() {
		u.failed = nil
	}
	return u.failed
}

// Settled reports whether every use has.
func (u *Uses) Settled() bool {
	for i := range u.list {
		if !u.list[i].Settled() {
			return false
		}
	}
	return true
}

// AddTo adds every use to s.
func (u *Uses) AddTo(s *Set) {
	for _, old := range u.list {
		s.Add(old.Point)
	}
}

// prune drops the settled uses, and moves the writes that failed to u.failed. Those that ended
// with their device stay for Salvage, since a write that finished beside them repairs nothing.
func (u *Uses) prune() {
	var failed *Failures // in this pass, which only the later writes of the list repair
	var ahead Point      // unsettled, so the later points of its line need no look at the backend
	running := u.list[:0]
	for i := range u.list {
		old := &u.list[i]
		var settled bool
		var err error
		if old.Line == nil || old.Line != ahead.Line || old.Count < ahead.Count {
			if settled, err = old.Poll(); !settled {
				ahead = old.Point
			}
		}
		switch {
		case !old.Write || old.Start == old.End:
		case err == nil:
			if failed != nil {
				failed.Repair(old.Access)
			}
			if u.unrestored != nil && settled && !old.Kernel {
				u.unrestored.cutRows(old.Access)
			}
		case old.Line.Ended != nil && old.Line.Ended() != nil:
			settled = false
		default:
			failed = cmp.Or(failed, new(Failures))
			access, lost := old.Access, errors.Is(err, driver.ErrDeviceLost) // another device, which the stream had waited for
			access.Kernel = access.Kernel && !lost
			failed.add(access, Cause{err, lost})
		}
		if !settled {
			running = append(running, *old)
		}
	}
	clear(u.list[len(running):])
	u.list = running
	if u.unrestored.Empty() {
		u.unrestored = nil
	}
	if failed != nil {
		u.failed = cmp.Or(u.failed, new(Failures))
		u.failed.addAll(failed, u.unrestored)
	}
}
