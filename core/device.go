package core

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/memory"
	"github.com/devmem-go/devmem/core/internal/staging"
	"github.com/devmem-go/devmem/core/internal/submit"
	"github.com/devmem-go/devmem/internal/shm"
	"github.com/devmem-go/devmem/internal/tally"
	"github.com/devmem-go/devmem/stats"
)

// A Device is an open device, and the owner of all that is made from it.
type Device struct {
	config    config
	connector *conn.Connector
	scheduler *submit.Scheduler
	memory    *memory.Manager
	traces    bool                    // Alloc notes its call stack
	allocs    atomic.Int64            // calls of Alloc, counted only for Options.FailAlloc
	tracing   atomic.Pointer[tracing] // nil unless the device is part of a timeline
}

// Devices lists the devices of a backend, without opening one.
func Devices(ctx context.Context, b driver.Backend) ([]driver.Info, error) {
	return DevicesWith(ctx, b, nil)
}

// DevicesWith is [Devices] under the Settings and Logger of opts.
func DevicesWith(ctx context.Context, b driver.Backend, opts *Options) ([]driver.Info, error) {
	c, err := checkBackend(ctx, b, opts)
	if err != nil {
		return nil, errs.In("list devices", err)
	}
	infos, err := b.Devices(ctx, driver.DevicesRequest{Settings: c.settings, Logger: c.Logger})
	if err != nil {
		return nil, errs.In("list devices", errs.Classify(err, ErrUnavailable))
	}
	return infos, nil
}

// Open opens one device of a backend. The context bounds the call alone: the
// device lives until it is closed.
func Open(ctx context.Context, b driver.Backend, opts *Options) (*Device, error) {
	c, err := checkBackend(ctx, b, opts)
	if err != nil {
		return nil, errs.In("open", err)
	}
	d := &Device{config: c}
	options := conn.Options{
		Backend: b, Index: c.Device, Settings: c.settings, Logger: c.Logger, Watchdog: c.Watchdog,
		Spare: c.Spare, Describe: newFaultError,
	}
	d.connector, err = conn.Open(ctx, options, func(k *conn.Connector) conn.Keeper {
		ram := shm.Capacity()
		limits := memory.Options{IdleLimit: c.IdleLimit, ProcessPinnedLimit: shm.DefaultPinned(ram), OutOfMemory: newOutOfMemoryError}
		limits.Discarded = func(c *conn.Conn, v *memory.View) { d.scheduler.Discard(c, v) }
		limits.DeviceLimit, limits.PinnedLimit = c.limits(k.Current().Info, ram)
		d.memory = memory.New(k, limits)
		d.scheduler = submit.NewScheduler(d.memory, c.Check)
		d.scheduler.Carry = staging.Between
		d.traces = c.Profile || d.scheduler.Checks(k.Current())
		return d.scheduler
	})
	if err != nil {
		return nil, errs.In("open", err)
	}
	if c.Timeline != nil {
		if err := d.join(ctx, c.Timeline); err != nil {
			return nil, errs.In("open", errors.Join(errs.In("trace", err), d.Close()))
		}
	}
	if d.connector.Current().Info.Has(driver.CapRegions) {
		profiled.Store(d, nil)
	}
	return d, nil
}

func checkBackend(ctx context.Context, b driver.Backend, opts *Options) (config, error) {
	if b == nil {
		return config{}, errs.Invalid("the backend is nil")
	}
	if err := errs.Context(ctx); err != nil {
		return config{}, err
	}
	return opts.check()
}

// opened reports whether d came from Open.
func (d *Device) opened() bool { return d != nil && d.connector != nil }

// ready returns the connection if it can serve a call under ctx.
func (d *Device) ready(ctx context.Context) (*conn.Conn, error) {
	if !d.opened() {
		return nil, errNilDevice
	}
	c := d.connector.Current()
	return c, c.Ready(ctx)
}

// Logger returns [Options.Logger], or a logger that discards everything if that was nil.
// It lets a package that builds on the device log where the device does.
func (d *Device) Logger() hclog.Logger {
	if !d.opened() {
		return hclog.NewNullLogger()
	}
	return d.config.Logger
}

// Info describes the device.
func (d *Device) Info() driver.Info {
	if !d.opened() {
		return driver.Info{}
	}
	info := d.connector.Current().Info
	info.Capabilities = slices.Clone(info.Capabilities)
	info.CodeFormats = slices.Clone(info.CodeFormats)
	info.Peers = slices.Clone(info.Peers)
	return info
}

// Transfers returns the counts of all the device's streams and blocking calls.
func (d *Device) Transfers() stats.Transfers {
	if !d.opened() {
		return stats.Transfers{}
	}
	return transfersOf(d.scheduler.Transfers())
}

func transfersOf(sum tally.Sum) stats.Transfers {
	var c tally.Counter
	c.Add(&sum)
	return (*stats.Scope)(&c).Snapshot()
}

// FirstRace returns the first [ErrRace] that a call on the device has returned, or
// nil, so that a test sees it even if the code under test drops the error.
func (d *Device) FirstRace() error {
	if !d.opened() {
		return nil
	}
	return d.scheduler.FirstRace()
}

// Err returns nil while the device works. Once it is lost, Err says why, until
// [Device.Recover] and even after Close; a device that was only closed gives [ErrClosed].
func (d *Device) Err() error {
	if !d.opened() {
		return errNilDevice
	}
	c := d.connector.Current()
	return cmp.Or(c.Loss(), c.Err())
}

// Done returns a channel that [Device.Close] closes, for packages that hold something on the
// device's behalf. A fault does not close it: [Device.Err] reports those.
func (d *Device) Done() <-chan struct{} {
	if !d.opened() {
		return nil
	}
	return d.connector.Done()
}

// Generation returns 1 after [Open], and one more after each recovery.
func (d *Device) Generation() uint64 {
	if !d.opened() {
		return 0
	}
	return d.connector.Generation()
}

// Recoveries returns how many recoveries there have been and what they took, and whether a spare is ready.
func (d *Device) Recoveries() stats.Recoveries {
	if !d.opened() {
		return stats.Recoveries{}
	}
	return d.connector.Recoveries()
}

// Recover makes a lost device work again, with the plugin of [Options.Spare] or else a new one.
// On a device that works it does nothing.
//
// Every handle works again, and is bound to the new plugin at its first use. [Durable] and
// [Pinned] buffers keep their bytes, but for those with a write that was not known to have
// finished. Those, and all the bytes of other buffers, are lost: see [Buffer.Lost].
//
// Callers at the same time share one attempt; the context ends the wait for it and
// not the attempt. A failure loses nothing, and the next attempt first waits for
// 100 ms, doubling up to 10 s. A backend that cannot be opened again in its process,
// as CUDA cannot without a plugin, gives [ErrUnsupported].
func (d *Device) Recover(ctx context.Context) error {
	switch {
	case !d.opened():
		return errs.In("recover", errNilDevice)
	case ctx == nil:
		return errs.In("recover", errs.ErrNilContext)
	}
	c := d.connector.Current()
	if c.Err() != nil {
		defer c.Trace().Begin("recover").End()
	}
	if err := d.connector.Recover(ctx); err != nil {
		return errs.In("recover", err)
	}
	d.tracing.Load().follow(ctx)
	return nil
}

// Close abandons queued work and releases everything that was made from the
// device, in a bounded time. Calls in progress, and all later ones, return
// [ErrClosed]. Buffers that were never freed are no error: Close logs them as
// warnings, and [Device.LiveBuffers] goes on listing them.
func (d *Device) Close() error {
	if !d.opened() {
		return errs.In("close", errNilDevice)
	}
	profiled.Delete(d)
	defer d.tracing.Load().stop()
	defer d.connector.Current().AwaitUnmapped()
	return errs.In("close", d.connector.Close(d.logLeaks))
}
