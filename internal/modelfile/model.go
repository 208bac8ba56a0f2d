package modelfile

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/devmem-go/devmem/core/driver"
)

// maxFiles bounds the shards or splits of a model, all of which stay open.
const maxFiles = 10_000

// A Model is the open files of one model, whose headers have been checked.
type Model struct {
	Format   Format
	Files    []*File // every file that was read, the index too
	Metadata map[string]any
	Tensors  []Tensor // in the order of the files and of their data, under different names

}

// Open opens a safetensors file, a shard index with its shards, a GGUF file with
// its other splits, or the one of those that a folder holds.
func Open(ctx context.Context, path string) (_ *Model, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if info, missing := os.Stat(path); missing == nil && info.IsDir() {
		if path, err = findInFolder(path); err != nil {
			return nil, err
		}
	}
	m := &Model{Metadata: map[string]any{}}
	err = m.read(ctx, path)
	if err = cmp.Or(m.checkPaths(), err); err != nil {
		// A file that is being written also looks damaged.
		return nil, errors.Join(cmp.Or(m.Unchanged(), err), m.Close())
	}
	return m, nil
}

// checkPaths returns [ErrChanged] unless each file is still where it was found. A link or a
// folder that a deploy moves while they are opened would give parts of two versions.
func (m *Model) checkPaths() error {
	for _, f := range m.Files[:max(len(m.Files)-1, 0)] { // nothing was opened after the last
		opened, _ := f.Stat()
		if now, _ := os.Stat(f.Name()); !os.SameFile(opened, now) {
			return driver.Errorf(ErrChanged, "%s changed while it was read: its path no longer leads to it", f)
		}
	}
	return nil
}

func (m *Model) read(ctx context.Context, path string) error {
	f, err := m.open(path)
	if err != nil {
		return err
	}
	switch h, err := f.readHeader(path); {
	case errors.Is(err, errIndex):
		m.Format = Safetensors
		return m.readShards(ctx, f)
	case err != nil:
		return err
	case h.Splits() > 1:
		m.Format = h.Format
		return m.readSplits(ctx, f, h)
	default:
		m.Format = h.Format
		return m.add(0, h)
	}
}

func (m *Model) open(path string) (*File, error) {
	f, err := openFile(path)
	if err == nil {
		m.Files = append(m.Files, f)
	}
	return f, err
}

// add checks the header of one of the files, and takes its tensors, and the keys that no earlier file had.
func (m *Model) add(file int, h *Header) error {
	size := m.Files[file].Identity.Size
	if err := cmp.Or(h.findWideBlocks(size), h.Check(size)); err != nil {
		return err
	}
	if len(m.Tensors)+len(h.Tensors) > maxTensors {
		return driver.Errorf(ErrDamaged, "%s takes its model over the limit of %d tensors", h.label, maxTensors)
	}
	for _, t := range h.Tensors {
		t.File, t.Offset = file, h.Start()+t.Offset
		m.Tensors = append(m.Tensors, t)
	}
	for key, value := range h.Metadata {
		if m.Metadata[key] == nil {
			m.Metadata[key] = value
		}
	}
	return nil
}

// Unchanged returns [ErrChanged] if any file is no longer as it was when it was opened.
func (m *Model) Unchanged() error {
	for _, f := range m.Files {
		if err := f.Unchanged(); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the files.
func (m *Model) Close() (err error) {
	for _, f := range m.Files {
		err = errors.Join(err, f.Close())
	}
	return err
}
