package core

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/internal/shm"
)

// Options configure [Open]. A nil *Options is the zero value.
type Options struct {
	// Device is the index of the device to open.
	Device int

	// MemoryLimit bounds, in bytes, all the device memory that is taken from the
	// driver for buffers, whether live or idle. Zero means all that the device has,
	// except on an integrated GPU: see PinnedLimit.
	MemoryLimit int64

	// MemoryFraction is the same bound as a share of the device's memory, up to 1.
	// Zero means none. If both are set, the lower holds.
	MemoryFraction float64

	// PinnedLimit bounds the host memory that is reserved for Pinned buffers. Zero
	// means three quarters of the machine's, or of its cgroup's limit if that is lower.
	// The devices of a process get no more than that between them, unless the one that
	// asks has a higher limit. One that is short takes the idle memory of those that are not lost.
	//
	// An integrated GPU takes both kinds from that memory. There the limits that are
	// left at zero keep the sum to seven eighths of it, of which one is for pinning.
	PinnedLimit int64

	// IdleLimit is a ceiling on idle memory, for each of the two kinds. What stays
	// above it for 100 ms is handed back as by Trim. Zero means no ceiling.
	IdleLimit int64

	// Profile notes the call stack of each Alloc, for Device.LiveBuffers, at a cost
	// of about a microsecond.
	Profile bool

	// Check makes a call that would race with an earlier one fail with ErrRace, at a
	// cost of about a microsecond for each command. The simulator asks for that itself.
	// Alloc then costs what it does under Profile, so that a leak's warning has a call stack.
	Check bool

	// FailAlloc, for tests, makes one call of Alloc fail as if there were no room: the
	// one of this number, counting from 1 over the device and its streams. The
	// functions of OnPressure are not asked.
	FailAlloc int

	// Watchdog, if not zero, loses the device when one command or one replay of a graph
	// takes longer. Waiting for another stream's event, for a reader or for a load does
	// not count, but waiting for a GPU that others keep busy does. Each command then costs a Record more.
	Watchdog time.Duration

	// Spare keeps a second plugin ready, with the modules loaded and the durable and pinned memory
	// mapped, so that Device.Recover has only to switch to it. It costs a process and a context of
	// the driver's, which MemoryLimit does not count. A driver in this process can have none.
	Spare bool

	// Timeline, if not nil, records the device from Open until either is closed, as [Device.Trace] does.
	Timeline *Timeline

	// Settings are passed to the backend, which defines them, as a JSON object.
	Settings map[string]any

	// Logger receives the logs of core and the backend. Nil discards them.
	Logger hclog.Logger
}

// config is a checked copy of Options.
type config struct {
	Options
	settings json.RawMessage
}

func (o *Options) check() (c config, err error) {
	if o != nil {
		c.Options = *o
	}
	switch {
	case c.Device < 0:
		return c, errs.Invalid("device index %d is negative", c.Device)
	case c.MemoryLimit < 0:
		return c, errs.Invalid("memory limit %d is negative", c.MemoryLimit)
	case c.PinnedLimit < 0:
		return c, errs.Invalid("pinned limit %d is negative", c.PinnedLimit)
	case c.IdleLimit < 0:
		return c, errs.Invalid("idle limit %d is negative", c.IdleLimit)
	case c.FailAlloc < 0:
		return c, errs.Invalid("FailAlloc %d is negative", c.FailAlloc)
	case c.Watchdog < 0:
		return c, errs.Invalid("watchdog time %v is negative", c.Watchdog)
	case !(c.MemoryFraction >= 0 && c.MemoryFraction <= 1):
		return c, errs.Invalid("memory fraction %v is not between 0 and 1", c.MemoryFraction)
	}
	if len(c.Settings) > 0 {
		if c.settings, err = json.Marshal(c.Settings); err != nil {
			return c, errs.Invalid("the settings are not JSON: %w", err)
		}
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	return c, nil
}

// limit returns how much of a device's memory may be reserved.
func (c *config) limit(memory int64) int64 {
	if c.MemoryFraction > 0 && c.MemoryFraction < 1 {
		memory = int64(float64(memory) * c.MemoryFraction)
	}
	if c.MemoryLimit > 0 {
		memory = min(memory, c.MemoryLimit)
	}
	return min(memory, pool.MaxSize)
}

// limits returns how much device memory and pinned memory may be reserved, on a
// host with ram bytes for this process, or 0 if that is unknown.
func (c *config) limits(info driver.Info, ram int64) (device, pinned int64) {
	ram = cmp.Or(ram, pool.MaxSize)
	device, pinned = c.limit(info.Memory), min(ram, cmp.Or(c.PinnedLimit, shm.DefaultPinned(ram)))
	if !info.Integrated {
		return device, pinned
	}
	eighth := ram / 8
	rest := func(other int64) int64 { return max(7*eighth-other, eighth) }
	if c.MemoryLimit == 0 && c.MemoryFraction == 0 {
		device = min(device, rest(cmp.Or(c.PinnedLimit, eighth)))
	}
	if c.PinnedLimit == 0 {
		pinned = min(pinned, rest(device))
	}
	return device, pinned
}

// An AllocOption is [Zeroed], [Pinned], [Durable], [Compressible], [CompressibleOnly],
// [Resident], a [Reserve], an [Align] or a [Label]; or, for [Device.Import], [Sealed].
type AllocOption interface{ allocOption() }

// A StreamOption is a [Priority], a [Label] or [Transient].
type StreamOption interface{ streamOption() }

// An EventOption is [Timed].
type EventOption interface{ eventOption() }

// A GraphOption is a [Label].
type GraphOption interface{ graphOption() }

var (
	// Zeroed makes a buffer start as zeros. Without it the contents are undefined.
	Zeroed AllocOption = zeroed{}

	// Pinned makes a buffer of host memory that the device reaches directly.
	// Streams copy it at the full speed of the link, and [Access] uses it in place.
	Pinned AllocOption = pinned{}

	// Durable makes a buffer of device memory that keeps its contents and address
	// through [Device.Recover], and can be sealed and exported. It has a segment of its
	// own, rounded up to 2 MiB, so Alloc calls the driver.
	Durable AllocOption = durable{}

	// Sealed makes [Device.Import] map the memory read-only from the start, so that there is
	// no moment before a [Buffer.Seal] in which a stray kernel could damage it for all its users.
	Sealed AllocOption = sealed{}

	// Compressible prefers memory whose contents the hardware compresses on their way over
	// the bus, which makes kernels over sparse data faster and saves no capacity. Where
	// there is none to be had the buffer is plain; [Buffer.Traits] tells which.
	Compressible AllocOption = compressible{}

	// CompressibleOnly requires such memory. Alloc gives [ErrUnsupported] if the device
	// has none or declines to give more.
	CompressibleOnly AllocOption = compressible{only: true}

	// Resident makes a buffer that [Device.Sleep] leaves in place: the scratch memory of a [Store], or
	// memory that kernels reach by its address without declaring it.
	Resident AllocOption = resident{}

	// Transient makes a stream that no recovery brings back: once the device has been lost, every call
	// but Close is [ErrDeviceLost]. It is for an owner that replaces the stream, and must know that
	// no caller who still has the old one runs work beside the new one.
	Transient StreamOption = transient{}

	// Timed makes an event read the device's clock, for [Event.Since].
	Timed EventOption = timed{}
)

// A Label names a buffer, view, stream or graph in errors. Memory is counted by label.
type Label string

// An Align makes a buffer's [Buffer.Address] a multiple of it: a power of two, up
// to 1 GiB. Unless a free block happens to be aligned, the allocation needs that much
// more room for a moment. A recovery may move Pinned memory, and then
// keeps its alignment only up to the host's page size.
type Align int64

// A Priority makes a stream's kernels start before those of streams with a lower
// one. The default and lowest is 0. One above the device's MaxPriority means that.
type Priority int

type (
	zeroed    struct{}
	pinned    struct{}
	durable   struct{}
	sealed    struct{}
	resident  struct{}
	timed     struct{}
	transient struct{}

	compressible struct{ only bool }
)

func (zeroed) allocOption()       {}
func (pinned) allocOption()       {}
func (durable) allocOption()      {}
func (sealed) allocOption()       {}
func (resident) allocOption()     {}
func (compressible) allocOption() {}
func (timed) eventOption()        {}
func (Align) allocOption()        {}
func (Label) allocOption()        {}
func (Label) streamOption()       {}
func (Label) graphOption()        {}
func (Priority) streamOption()    {}
func (transient) streamOption()   {}
