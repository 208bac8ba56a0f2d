package ring

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/rect"
)

// A Target is what a handle names in the plugin. At most one of Buffer, Kernel,
// Stream and Graph is set.
type Target struct {
	Buffer driver.Buffer
	Size   int64 // of Buffer
	Host   bool  // whether Buffer is host memory

	Shared    bool        // whether Buffer is a lasting segment
	Protected atomic.Bool // whether it has been made read-only

	Kernel     driver.Kernel
	KernelInfo driver.KernelInfo

	Stream driver.Stream
	Graph  driver.Graph
	Writes []*Target // the shared segments that Graph copies into or fills
}

// A Decoder turns records into commands that keep package driver's promises to
// a backend, whatever the bytes are.
type Decoder struct {
	Device driver.Info
	Lookup func(Handle) *Target // nil for a handle that names nothing

	// Written, if not nil, collects the shared segments that copies and fills write.
	Written map[*Target]struct{}

	cmds []driver.Command
	refs []driver.Ref

	usedCmds, usedRefs int // the most that any call before the last has used, since Forget

	body []byte // what is left of the current record
	err  error  // the first fault in the current record

	// A batch names few objects, so each call of Decode remembers what it has looked up.
	recent [16]struct {
		handle Handle
		target *Target
	}
}

// Decode decodes up to limit records from data, which nobody else may write,
// and returns the bytes that follow. With an error it returns the commands
// before the bad one. They point into data and last until the next call.
func (d *Decoder) Decode(data []byte, limit int) (cmds []driver.Command, rest []byte, err error) {
	d.usedCmds, d.usedRefs = max(d.usedCmds, len(d.cmds)), max(d.usedRefs, len(d.refs))
	d.cmds, d.refs, d.err = d.cmds[:0], d.refs[:0], nil
	clear(d.recent[:])
	for len(data) > 0 && len(d.cmds) < limit {
		if len(data) < prefixBytes {
			return d.cmds, data, invalid("a command is cut off after %d bytes", len(data))
		}
		size, op := le.Uint32(data), le.Uint32(data[4:])
		if size < prefixBytes || uint64(size) > uint64(len(data)) {
			return d.cmds, data, invalid("a command claims %d bytes, and %d are left", size, len(data))
		}
		if op > math.MaxUint8 {
			return d.cmds, data, driver.Errorf(driver.ErrUnsupported, "op %d: unknown to this plugin", op)
		}
		d.body = data[prefixBytes:size]
		n := len(d.cmds)
		if n == cap(d.cmds) { // append alone would copy each of a graph's commands four times
			d.cmds = slices.Grow(d.cmds, min(n, limit-n))
		}
		d.cmds = append(d.cmds, driver.Command{})
		d.cmds[n].Op = driver.Op(op)
		if d.command(&d.cmds[n]); d.err != nil {
			return d.cmds[:n], data, fmt.Errorf("%v: %w", driver.Op(op), d.err)
		}
		data = data[size:]
	}
	return d.cmds, data, nil
}

// Forget lets go of all that decoded commands name, and keeps the room for them.
func (d *Decoder) Forget() {
	clear(d.cmds[:max(d.usedCmds, len(d.cmds))])
	clear(d.refs[:max(d.usedRefs, len(d.refs))])
	*d = Decoder{Device: d.Device, Lookup: d.Lookup, cmds: d.cmds[:0], refs: d.refs[:0]}
}

func (d *Decoder) command(c *driver.Command) {
	switch c.Op {
	case driver.OpCopy:
		dst, src := d.destination(&c.Dst), d.span(&c.Src, 1)
		if c.Dst.Size != c.Src.Size {
			d.fail("%d bytes into %d", c.Src.Size, c.Dst.Size)
		} else if dst == src && max(c.Dst.Offset, c.Src.Offset)-min(c.Dst.Offset, c.Src.Offset) < c.Dst.Size {
			d.fail("%d bytes at offsets %d and %d overlap", c.Dst.Size, c.Src.Offset, c.Dst.Offset)
		}
	case driver.OpCopy2D:
		d.need(driver.CapCopy2D)
		d.copyRect(c)
	case driver.OpFill:
		d.destination(&c.Dst)
		c.Pattern = driver.Pattern{Bits: d.uint64(), Size: d.int()}
		if w := c.Pattern.Size; w != 1 && w != 2 && w != 4 && w != 8 || c.Dst.Size%int64(w) != 0 {
			d.fail("%d bytes with a pattern of %d", c.Dst.Size, w)
		}
	case driver.OpRecord:
	case driver.OpWait:
		h, t := d.target(d.fields(8))
		if c.After = (driver.Point{Stream: t.Stream, Count: d.uint64()}); t.Stream == nil {
			d.fail("handle %d is no open stream", h)
		}
	case driver.OpLaunch:
		d.launch(&c.Launch)
	case driver.OpReplay:
		h, t := d.target(d.fields(8))
		if c.Graph = t.Graph; t.Graph == nil {
			d.fail("handle %d is no open graph", h)
		}
		for _, written := range t.Writes {
			if written.Protected.Load() {
				d.fail("graph %d writes to a segment that is now read-only", h)
			}
		}
	case driver.OpTimestamp:
		d.need(driver.CapTiming)
		if t := d.span(&c.Dst, 1); !t.Host || c.Dst.Size != 8 || c.Dst.Offset%8 != 0 {
			d.fail("%d bytes at offset %d are not 8 aligned bytes of host memory", c.Dst.Size, c.Dst.Offset)
		}
	case driver.OpDeclare:
		d.need(driver.CapDeclare)
		d.declaration(&c.Declaration, d.span(&c.Dst, 1))
	case driver.OpDiscard:
		d.need(driver.CapDiscard)
		if d.span(&c.Dst, 1).Host {
			d.fail("host memory cannot be discarded")
		}
	case driver.OpChecksum:
		d.need(driver.CapChecksum)
		if dst, src := d.span(&c.Dst, 1), d.span(&c.Src, 1); src.Host {
			d.fail("the source is host memory")
		} else if !dst.Host || c.Dst.Size != driver.ChecksumSize || c.Dst.Offset%8 != 0 {
			d.fail("%d bytes at offset %d are not %d aligned bytes of host memory", c.Dst.Size, c.Dst.Offset, driver.ChecksumSize)
		}
	default:
		d.err = driver.Errorf(driver.ErrUnsupported, "unknown to this plugin")
	}
}

func (d *Decoder) need(c driver.Capability) {
	if !d.Device.Has(c) {
		d.err = driver.Errorf(driver.ErrUnsupported, "the device lacks the capability %q", c)
	}
}

func (d *Decoder) copyRect(c *driver.Command) {
	dst, src := d.destination(&c.Dst), d.span(&c.Src, 1)
	r := driver.Rect{Width: int64(d.uint64()), Height: int64(d.uint64()), DstPitch: int64(d.uint64()), SrcPitch: int64(d.uint64())}
	c.Rect = r
	switch err := rect.Check(r); {
	case d.err != nil:
	case err != nil:
		d.fail("%w", err)
	case c.Dst.Size != rect.Extent(r, r.DstPitch) || c.Src.Size != rect.Extent(r, r.SrcPitch):
		d.fail("ranges of %d and %d bytes are not the extents of %+v", c.Dst.Size, c.Src.Size, r)
	case dst.Host && src.Host:
		d.fail("both sides are host memory")
	case dst == src && rect.Collide(r, c.Dst.Offset, c.Src.Offset):
		d.fail("the rows at offsets %d and %d overlap", c.Src.Offset, c.Dst.Offset)
	}
}

func (d *Decoder) declaration(v *driver.Declaration, in *Target) {
	v.Serial, v.Undefined = d.uint64(), d.int()&declareUndefined != 0
	if v.Serial == 0 {
		d.fail("the serial number is 0")
	} else if v.Undefined && (in.Host || in.Shared) {
		d.fail("host or shared memory cannot be undefined")
	}
	n := d.int()
	if d.err == nil {
		d.err = checkLabelSize(n)
	}
	if d.err == nil {
		v.Label = string(d.bytes(n))
	}
}

func (d *Decoder) launch(l *driver.Launch) {
	fixed := d.fields(launchBytes)
	h, t := d.target(fixed)
	if l.Kernel = t.Kernel; t.Kernel == nil {
		d.fail("handle %d is no open kernel", h)
	}
	l.Grid, l.Block = d.dim(fixed[8:], "grid", &d.Device.Limits.MaxGrid), d.dim(fixed[20:], "block", &d.Device.Limits.MaxBlock)
	info := &t.KernelInfo
	if float64(l.Block.X)*float64(l.Block.Y)*float64(l.Block.Z) > float64(info.MaxThreads) {
		d.fail("block %v has more than the kernel's %d threads", l.Block, info.MaxThreads)
	}
	if l.SharedBytes = intAt(fixed[32:]); uint(l.SharedBytes) > uint(info.MaxSharedBytes) {
		d.fail("%d bytes of shared memory are more than the kernel's %d", l.SharedBytes, info.MaxSharedBytes)
	}

	refs, args, want := intAt(fixed[36:]), intAt(fixed[40:]), 0
	if n := len(info.Params); n > 0 {
		want = info.Params[n-1].Offset + info.Params[n-1].Size
	}
	if args != want {
		d.fail("%d bytes of arguments for a kernel that takes %d", args, want)
	}
	if d.err == nil {
		d.err = checkLaunchSize(refs, args)
	}
	first := len(d.refs)
	for i := 0; i < refs && d.err == nil; i++ {
		d.refs = append(d.refs, driver.Ref{})
		ref := &d.refs[first+i]
		d.span(&ref.Range, 0)
		b := d.fields(refBytes - rangeBytes)
		ref.Arg, ref.ReadOnly = int(int32(le.Uint32(b))), le.Uint32(b[4:])&refReadOnly != 0
		if ref.Arg != driver.NoArg && (ref.Arg < 0 || ref.Arg > args-8) {
			d.fail("a pointer at offset %d is outside %d bytes of arguments", ref.Arg, args)
		}
	}
	if d.err == nil {
		l.Refs, l.Args = d.refs[first:len(d.refs):len(d.refs)], d.bytes(args)
	}
}

func (d *Decoder) dim(b []byte, what string, limit *driver.Dim) driver.Dim {
	v := driver.Dim{X: intAt(b), Y: intAt(b[4:]), Z: intAt(b[8:])}
	if min(v.X, v.Y, v.Z) < 1 || v.X > limit.X || v.Y > limit.Y || v.Z > limit.Z {
		d.fail("%s %v is outside {1 1 1}..%v", what, v, *limit)
	}
	return v
}

// span reads a range of at least minSize bytes into r, and returns its buffer.
func (d *Decoder) span(r *driver.Range, minSize int64) *Target {
	b := d.fields(rangeBytes)
	h, t := d.target(b)
	*r = driver.Range{Buffer: t.Buffer, Offset: int64(le.Uint64(b[8:])), Size: int64(le.Uint64(b[16:]))}
	if t.Buffer == nil {
		d.fail("handle %d is no open buffer", h)
	} else if r.Offset < 0 || r.Size < minSize || r.Size > t.Size-r.Offset {
		d.fail("%d bytes at offset %d are no range in a segment of %d", r.Size, r.Offset, t.Size)
	}
	return t
}

// destination is span for a range that the command writes.
func (d *Decoder) destination(r *driver.Range) *Target {
	t := d.span(r, 1)
	if t.Protected.Load() {
		d.fail("%d bytes at offset %d are in a read-only segment", r.Size, r.Offset)
	} else if t.Shared && d.Written != nil {
		d.Written[t] = struct{}{}
	}
	return t
}

var nothing Target

// target looks up the handle that b starts with.
func (d *Decoder) target(b []byte) (Handle, *Target) {
	h := Handle(le.Uint64(b))
	known := &d.recent[h%Handle(len(d.recent))]
	if known.handle != h || known.target == nil {
		known.handle, known.target = h, cmp.Or(d.Lookup(h), &nothing)
	}
	return h, known.target
}

func (d *Decoder) uint64() uint64 { return le.Uint64(d.fields(8)) }
func (d *Decoder) int() int       { return intAt(d.fields(4)) }

func intAt(b []byte) int { return int(le.Uint32(b)) }

var zeros [launchBytes]byte

// fields is bytes for fields of a fixed size. It gives zeros if they are missing.
func (d *Decoder) fields(n int) []byte {
	if b := d.bytes(n); b != nil {
		return b
	}
	return zeros[:n]
}

func (d *Decoder) bytes(n int) []byte {
	if n > len(d.body) {
		d.fail("the command is %d bytes short of its next field", n-len(d.body))
		return nil
	}
	b := d.body[:n:n]
	d.body = d.body[n:]
	return b
}

func (d *Decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = invalid(format, args...)
	}
}
