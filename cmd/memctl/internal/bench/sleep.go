package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/devmem-go/devmem/compression"
	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/sample"
)

// sleepShares is how many times a sleep's weights repeat, which bounds what the host holds beside their copy.
const sleepShares = 16

// A sleeper is sealed weights, and a graph from before their first sleep that copies their last share.
type sleeper struct {
	*trial
	data         repeated
	weights, out *core.Buffer
	pinned       *core.Buffer // one share
	queue        *core.Stream
	graph        *core.Graph
}

func (t *trial) sleeper(ctx context.Context) (_ *sleeper, err error) {
	share := t.Bytes / sleepShares
	s := &sleeper{trial: t, data: sample.Weights(int(min(share, mib)))}
	var errs [4]error
	s.queue, errs[0] = t.stream(ctx)
	s.weights, errs[1] = t.alloc(ctx, t.Bytes, core.Durable)
	s.out, errs[2] = t.alloc(ctx, share, core.Resident)
	s.pinned, errs[3] = t.alloc(ctx, share, core.Pinned)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.data.upload(ctx, t, s.pinned), s.upload(ctx, s.share), s.weights.Seal(ctx)); err != nil {
		return nil, err
	}
	if s.graph, err = t.dev.Capture(ctx, func(q *core.Stream) error { return q.Copy(s.out, s.share(sleepShares-1)) }); err == nil {
		t.cleanup(s.graph.Close)
	}
	return s, err
}

func (s *sleeper) share(i int64) *core.Buffer { return s.weights.View(i*s.out.Size(), s.out.Size()) }

// upload copies as many bytes from pinned memory as the weights have.
func (s *sleeper) upload(ctx context.Context, to func(share int64) *core.Buffer) (err error) {
	for i := int64(0); i < sleepShares && err == nil; i++ {
		err = s.queue.Copy(to(i), s.pinned)
	}
	return cmp.Or(err, s.queue.Sync(ctx))
}

func (s *sleeper) verify(ctx context.Context) error {
	err := cmp.Or(s.queue.Fill(s.out, byte(0)), s.queue.Replay(s.graph), s.inspect(ctx, s.out, s.data.check))
	for i := int64(0); i < sleepShares && err == nil; i++ {
		err = s.inspect(ctx, s.share(i), s.data.check)
	}
	return err
}

// wakeBesideCopy times waking sealed weights, in turn with their sleep and with a pinned copy of as many bytes.
func wakeBesideCopy(packed bool) method {
	return func(ctx context.Context, t *trial) (Figures, error) {
		if err := t.open(ctx, t.options.Device, driver.CapPages, driver.CapMapping); err != nil {
			return nil, err
		}
		s, err := t.sleeper(ctx)
		if err != nil {
			return nil, err
		}
		var options core.SleepOptions
		if packed {
			store, err := compression.NewStore(ctx, t.dev, &compression.StoreOptions{Type: compression.BFloat16})
			if err != nil {
				return nil, err
			}
			t.cleanup(store.Close)
			options.Store = store
		}
		start := time.Now()
		if err := t.dev.Sleep(ctx, &options); err != nil {
			return nil, err
		}
		first := time.Since(start)
		if !s.weights.Asleep() {
			return nil, errors.New("the weights did not fall asleep")
		}
		var slowest time.Duration // of the later sleeps, with the second, which is in a run that warms up
		seconds, err := t.timeInTurn(
			func() error { return t.settle(ctx) },
			func() error { return s.upload(ctx, func(int64) *core.Buffer { return s.out }) },
			func() error { return t.dev.Wake(ctx) },
			func() error {
				defer func(start time.Time) { slowest = max(slowest, time.Since(start)) }(time.Now())
				return t.dev.Sleep(ctx, &options)
			})
		if err != nil {
			return nil, err
		}
		figures := t.figures(seconds[2])
		figures[LinkBandwidth] = t.figures(seconds[1])[Bandwidth]
		figures[FirstSleepSeconds], figures[SleepSeconds] = first.Seconds(), slowest.Seconds()
		return figures, s.verify(ctx)
	}
}

// growBesideKernel times adding pages to a buffer, one at a time, to whose start a running kernel is about to write.
func growBesideKernel(ctx context.Context, t *trial) (Figures, error) {
	const spinFor = 20 * time.Millisecond
	if err := t.open(ctx, t.options.Device, driver.CapPages, driver.CapKernels); err != nil {
		return nil, err
	}
	words, err := t.dev.Load(ctx, wordsPTX)
	if err != nil {
		return nil, err
	}
	s, errStream := t.stream(ctx)
	spin, errSpin := words.Kernel("longest_pause")
	b, errAlloc := t.alloc(ctx, wordSize, core.Reserve(int64((t.Warmups+t.Runs)*t.Ops)*t.Bytes+wordSize), core.Zeroed)
	if err := cmp.Or(errStream, errSpin, errAlloc); err != nil {
		return nil, err
	}
	var end core.Event
	var stalls float64
	var longest uint64
	figures, err := t.time(loop{
		before: func() (err error) {
			if err = s.Launch(spin, oneThread, uint64(spinFor), b.View(0, wordSize)); err == nil {
				end, err = s.Record()
			}
			return err
		},
		work: func() (err error) {
			for i := 0; i < t.Ops && err == nil; i++ {
				err = b.Resize(ctx, b.Size()+t.Bytes)
			}
			return err
		},
		after: func() error {
			done, err := end.Done()
			if done {
				stalls++
			}
			data, added := newPattern(), b.View(b.Size()-t.Bytes, t.Bytes)
			var pause [1]uint64
			err = cmp.Or(err, end.Wait(ctx), core.Download(ctx, pause[:], b), t.write(ctx, added, data), t.inspect(ctx, added, data.check))
			longest = max(longest, pause[0])
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	delete(figures, Bandwidth) // no bytes have moved
	figures[Stalls], figures[PauseSeconds] = stalls, time.Duration(longest).Seconds()
	return figures, nil
}
