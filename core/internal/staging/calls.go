package staging

import (
	"context"
	"errors"
	"io"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/memory"
	"github.com/devmem-go/devmem/core/internal/submit"
	"github.com/devmem-go/devmem/internal/tally"
)

// Borrow is the frame of every blocking call. It waits for the commands that conflict with the
// first size bytes of v, and runs use while nothing can reuse or unmap them.
func Borrow(ctx context.Context, v *memory.View, name string, size int64, intent memory.Intent, use func(memory.Loan) error) (err error) {
	var loan memory.Loan
	if err := lend(ctx, &loan, v, size, intent); err != nil {
		return err
	}
	if !loan.Alloc.Alias() { // or else it is one of the many steps of a sleep or a wake
		defer loan.Conn.Trace().Begin(name).Of(loan.Label(), size).End()
	}
	succeeded := false
	defer func() {
		if lost := loan.Return(succeeded); err == nil {
			err = lost
		}
	}()

	visit, err := submit.Of(loan.Conn).BeginVisit(&loan, name)
	if err != nil {
		return err
	}
	defer visit.End()
	if err = prepare(ctx, &loan, visit); err == nil {
		err = use(loan)
		succeeded = err == nil
	}
	return err
}

// prepare does what comes between the start of a loan and its use.
func prepare(ctx context.Context, loan *memory.Loan, visit *submit.Visit) error {
	if loan.Contended || visit != nil { // a command that was admitted since the loan began may be in the visit's history
		if err := loan.WaitForSenders(ctx); err != nil {
			return err
		}
	}
	if err := visit.Around(func() error { return loan.Wait(ctx) }); err != nil || !loan.Overwrites() {
		return err
	}
	if err := submit.Of(loan.Conn).DeclareForHost(loan, func(cmd driver.Command) error { return stagerOn(loan.Conn).do(ctx, cmd) }); err != nil {
		return loan.Conn.Explain(err)
	}
	return loan.BeginWrite()
}

// lend begins a loan, and first wakes the buffer, or binds it after a recovery, if the call can succeed.
func lend(ctx context.Context, l *memory.Loan, v *memory.View, size int64, intent memory.Intent) error {
	for {
		err := l.Lend(ctx, v, size, intent)
		if !errors.Is(err, memory.ErrUnbound) {
			return err
		}
		touch := l.Touch
		touch.Write = intent&memory.Reads == 0
		if err := submit.Of(l.Conn).Memory.CheckInputs(&memory.Work{Touches: []memory.Touch{touch}}); err != nil {
			return err
		}
		if err := submit.Bind(ctx, l.Conn, l.Alloc); err != nil {
			return err
		}
	}
}

// move is Borrow for a call that moves bytes: in place if they are pinned, and else through
// a stager.
func move(ctx context.Context, v *memory.View, name string, size int64, intent memory.Intent,
	inPlace func([]byte) error, staged func(*stager, driver.Range) error,
) error {
	return Borrow(ctx, v, name, size, intent, func(l memory.Loan) (err error) {
		if size == 0 {
			return nil
		}
		if l.Alloc.Pinned() {
			part := v.Slice(0, size)
			err = inPlace(part.Bytes())
		} else {
			err = staged(stagerOn(l.Conn), l.Range)
		}
		if source, ok := errors.AsType[sourceError](err); ok {
			return source.Unwrap()
		}
		return l.Conn.Explain(err)
	})
}

// count adds a transfer between the host and v that has succeeded.
func count(ctx context.Context, v *memory.View, up bool, size int64, err error) error {
	if err == nil && size > 0 {
		pinned := v.Allocation().Pinned()
		submit.Of(v.Conn()).Count(ctx, tally.CopyKind(pinned || !up, pinned || up), size)
	}
	return err
}

// Upload copies src to the start of dst.
func Upload(ctx context.Context, dst *memory.View, src []byte) error {
	size := int64(len(src))
	return count(ctx, dst, true, size, move(ctx, dst, "upload", size, memory.Writes,
		func(to []byte) error { copy(to, src); return nil },
		func(s *stager, to driver.Range) error { return s.upload(ctx, to, src) }))
}

// Download fills dst from the start of src.
func Download(ctx context.Context, dst []byte, src *memory.View) error {
	size := int64(len(dst))
	return count(ctx, src, false, size, move(ctx, src, "download", size, memory.Reads,
		func(from []byte) error { copy(dst, from); return nil },
		func(s *stager, from driver.Range) error { return s.download(ctx, dst, from) }))
}

// UploadFrom fills dst from the start of src.
func UploadFrom(ctx context.Context, dst *memory.View, src io.ReaderAt) error {
	size := dst.Size()
	return count(ctx, dst, true, size, move(ctx, dst, "upload", size, memory.Writes|memory.KeepsAwake,
		func(to []byte) error {
			return guarded(src, func(src io.ReaderAt) error { return readAll(ctx, to, src) })
		},
		func(s *stager, to driver.Range) error {
			return guarded(src, func(src io.ReaderAt) error { return s.uploadFrom(ctx, to, src) })
		}))
}

// Zero clears new memory for a call of some name and further intent, and counts nothing.
func Zero(ctx context.Context, v *memory.View, name string, intent memory.Intent) error {
	return move(ctx, v, name, v.Size(), intent|memory.Writes,
		func(to []byte) error { clear(to); return nil },
		func(s *stager, to driver.Range) error {
			return s.do(ctx, driver.Command{Op: driver.OpFill, Dst: to, Pattern: driver.Pattern{Size: 1}})
		})
}

// Copy moves bytes between a device buffer and a pinned one of the same size, at the speed of the link.
func Copy(ctx context.Context, dst, src *memory.View) error {
	size, up := src.Size(), src.Allocation().Pinned()
	err := Borrow(ctx, src, "copy", size, memory.Reads, func(from memory.Loan) error {
		return Borrow(ctx, dst, "copy", size, memory.Writes, func(to memory.Loan) error {
			if to.Conn != from.Conn {
				return from.Conn.Err()
			}
			return to.Conn.Explain(stagerOn(to.Conn).doOn(ctx, firstLane(up), driver.Command{Op: driver.OpCopy, Dst: to.Range, Src: from.Range}))
		})
	})
	if err == nil {
		submit.Of(src.Conn()).Count(ctx, tally.CopyKind(!up, up), size)
	}
	return err
}

// Checksum returns that of a device buffer, on a device with CapChecksum.
func Checksum(ctx context.Context, v *memory.View) (sum [driver.ChecksumSize]byte, err error) {
	err = Borrow(ctx, v, "checksum", v.Size(), memory.Reads, func(l memory.Loan) (err error) {
		sum, err = stagerOn(l.Conn).checksum(ctx, l.Range)
		return l.Conn.Explain(err)
	})
	return sum, err
}

// Trim hands back the idle slots, and the queues too if no call is running.
func Trim(c *conn.Conn) error { return stagerOn(c).trim() }
