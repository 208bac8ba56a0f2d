package core_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/driver"
)

// A promptSink is a sink whose streams promise to take commands, as a plugin's do. Each Submit
// waits for its result, like a caller that is preempted just before it.
type promptSink struct {
	sink
	results chan error
	asked   atomic.Bool // for a promise
	full    bool
	held    bool        // commands do not finish
	ops     []driver.Op // of those
}

func (p *promptSink) Open(ctx context.Context, req driver.OpenRequest) (driver.Device, error) {
	d, err := p.sink.Open(ctx, req)
	return promptDevice{d.(sinkDevice), p}, err
}

type promptDevice struct {
	sinkDevice
	backend *promptSink
}

func (d promptDevice) Info() driver.Info {
	info := d.sinkDevice.Info()
	info.Capabilities = append(info.Capabilities, driver.CapTiming)
	return info
}

func (d promptDevice) NewStream(context.Context, driver.StreamRequest) (driver.Stream, error) {
	return &promptStream{backend: d.backend}, nil
}

type promptStream struct {
	sinkStream
	backend *promptSink
}

func (s *promptStream) TakesAtOnce([]driver.Command) bool {
	s.backend.asked.Store(true)
	return !s.backend.full
}

func (s *promptStream) Submit(ctx context.Context, cmds []driver.Command) (int, error) {
	if err := <-s.backend.results; err != nil {
		return 0, err
	}
	if s.backend.held {
		for i := range cmds {
			s.backend.ops = append(s.backend.ops, cmds[i].Op)
		}
		return len(cmds), nil
	}
	return s.sinkStream.Submit(ctx, cmds)
}

func promptRig(t *testing.T, opts *core.Options) (*rig, *promptSink, *core.Stream) {
	backend := &promptSink{results: make(chan error, 1)}
	r := &rig{T: t, ctx: t.Context(), dev: must(core.Open(t.Context(), backend, opts))}
	t.Cleanup(func() { _ = r.dev.Close() })
	return r, backend, must(r.dev.NewStream(r.ctx))
}

func TestPromisedCommandKeepsWhatItNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, backend, s := promptRig(t, nil)
		src, dst, result := r.alloc(8), r.alloc(8), make(chan error)
		address := must(src.Address())
		go func() { result <- s.Copy(dst, src) }()
		synctest.Wait()
		r.ok(errors.Join(src.Free(), s.Close()))
		if m := r.dev.Memory().Device; m.Pending == 0 || must(r.alloc(8).Address()) == address {
			t.Errorf("the source's block does not wait for the copy: %d bytes are pending", m.Pending)
		}
		r.blocks(dst.Wait)
		backend.results <- nil
		r.ok(errors.Join(<-result, dst.Wait(r.ctx)))
	})
}

func TestPromiseAdmitsNothingThatIsRefused(t *testing.T) {
	r, backend, s := promptRig(t, nil)
	src, dst := r.alloc(8), r.alloc(8)
	r.ok(src.Free())
	backend.results <- nil
	r.is(s.Copy(dst, src), core.ErrClosed, "source")
	if len(backend.results) == 0 {
		t.Error("the backend was given a copy from a freed buffer")
	}
}

func TestOnlyABrokenPromiseLosesTheDevice(t *testing.T) {
	r, backend, s := promptRig(t, nil)
	b, refusal := r.alloc(8), driver.Errorf(driver.ErrUnsupported, "no fills")
	backend.full = true
	backend.results <- refusal
	r.is(s.Fill(b, byte(1)), refusal)
	r.ok(errors.Join(r.dev.Err(), b.Wait(r.ctx)))

	backend.full = false
	backend.results <- refusal
	r.ok(s.Fill(b, byte(1)))
	r.is(b.Wait(r.ctx), core.ErrDeviceLost, "no fills")
}

func TestPromiseHidesNoRace(t *testing.T) {
	r, backend, s := promptRig(t, &core.Options{Check: true})
	close(backend.results)
	b := r.alloc(8)
	r.ok(s.Fill(b, byte(1)))
	r.is(must(r.dev.NewStream(r.ctx)).Fill(b, byte(2)), core.ErrRace)
}

func TestPromisedCommandFollowsAFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, backend, s := promptRig(t, nil)
		close(backend.results)
		backend.held = true
		zeroed := must(s.Alloc(r.ctx, 8, core.Zeroed))
		backend.ops = nil
		r.ok(must(r.dev.NewStream(r.ctx)).Fill(zeroed, byte(1)))
		if !slices.Equal(backend.ops, []driver.Op{driver.OpWait, driver.OpFill}) {
			t.Errorf("a fill of a buffer that another stream is zeroing sent %v", backend.ops)
		}
	})
}

// These need something done between admission and commit, so no promise is asked for.
func TestSomeCommandsAreSentBeforeTheyAreNoted(t *testing.T) {
	for _, name := range []string{"plain", "watched", "traced", "flagged", "irrevocable", "held back"} {
		t.Run(name, func(t *testing.T) {
			opts := &core.Options{}
			if name == "watched" {
				opts.Watchdog = time.Hour
			}
			r, backend, s := promptRig(t, opts)
			close(backend.results)
			b := r.alloc(8)
			launch := func(last ...any) {
				r.ok(s.Launch(r.builtin("count_mismatch"), one, append([]any{b, uint64(1), uint32(1)}, last...)...))
			}
			last := []any{b}
			switch name {
			case "traced":
				stop := must(r.dev.Trace(io.Discard))
				defer func() { r.ok(stop()) }()
			case "flagged":
				last[0] = core.ErrorFlag(io.EOF)
			case "irrevocable":
				last = append(last, core.Irrevocable())
			case "held back":
				backend.held = true
				launch(core.ErrorFlag(io.EOF))
				launch(b, core.Irrevocable())
			}
			backend.asked.Store(false)
			if launch(last...); backend.asked.Load() != (name == "plain") {
				t.Errorf("the stream was asked for a promise: %v", backend.asked.Load())
			}
		})
	}
}
