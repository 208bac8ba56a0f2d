package modelfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/devmem-go/devmem/core/driver"
)

// An Identity tells a file's versions apart, except for some writes through a mapping or by another machine.
// Only Linux gives the fields after Modified.
type Identity struct {
	Path          string // absolute, with no symbolic link
	Size          int64
	Modified      int64 // mtime, in nanoseconds
	Changed       int64 // ctime, which unlike mtime cannot be set back
	Device, Inode uint64
}

// A File is an open regular file.
type File struct {
	*os.File
	Identity Identity // from the descriptor, before anything was read
	Checksum string   // of its bytes, where its identity may hide a write; otherwise empty
}

func openFile(path string) (*File, error) {
	label := strconv.Quote(path)
	// Opening a pipe would wait for its writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, driver.Errorf(ErrFormat, "%s is not a regular file", label)
	} else if target, notLink := os.Readlink(path); err != nil && notLink == nil {
		return nil, OpenError(label+", a link to "+strconv.Quote(target), err)
	}
	source, err := os.Open(path)
	if err != nil {
		return nil, OpenError(label, err)
	}
	f := &File{File: source}
	if err := f.identify(); err != nil {
		return nil, errors.Join(OpenError(label, err), f.Close())
	}
	return f, nil
}

func (f *File) identify() error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	f.Identity = identityOf(info)
	awaitTick(f.Identity.Changed)
	resolved, err := filepath.EvalSymlinks(f.Name())
	if err != nil {
		resolved = f.Name() // as for a deleted file under /proc/self/fd
	}
	f.Identity.Path, err = filepath.Abs(resolved)
	return err
}

func portableIdentity(info fs.FileInfo) Identity {
	return Identity{Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

// String returns the path by which the file was opened, quoted.
func (f *File) String() string { return strconv.Quote(f.Name()) }

// Unchanged returns [ErrChanged] if the file is no longer as it was when it was opened.
func (f *File) Unchanged() error {
	info, err := f.Stat()
	if err != nil {
		return ReadError(f.String(), err)
	}
	now := identityOf(info)
	now.Path = f.Identity.Path
	switch {
	case now.Size != f.Identity.Size:
		return driver.Errorf(ErrChanged, "%s changed while it was read: it had %d bytes, and now has %d", f, f.Identity.Size, now.Size)
	case now != f.Identity:
		return driver.Errorf(ErrChanged, "%s changed while it was read: it was written, replaced or touched", f)
	}
	return nil
}

// Explain returns the error for a failed read of bytes that the file had when it was opened.
func (f *File) Explain(err error) error {
	if changed := f.Unchanged(); changed != nil {
		return changed
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return ReadError(f.String(), err)
}

// readHeader takes name as the hint at the file's format.
func (f *File) readHeader(name string) (*Header, error) {
	return ReadHeader(NewReader(io.NewSectionReader(f, 0, f.Identity.Size)), f.String(), name, f.Identity.Size)
}
