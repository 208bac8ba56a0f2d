package modelfile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/devmem-go/devmem/core/driver"
)

// A write through a shared mapping advances a file's times only if it takes a page fault. On a disk that is
// the first write to each page since the page was written back. On a file system in memory it may be none.

// checksumChunk is how many bytes each CRC of a checksum covers. The Python package computes the same checksum.
const checksumChunk = 16 << 20

// checksumRead is the size of a checksum's reads, each of which may be a round trip to a server.
const checksumRead = 1 << 20

// Identify gives a [File.Checksum] to each file that is not known to be on a local disk,
// for a caller that has to tell its versions apart later.
func (m *Model) Identify(ctx context.Context) (err error) {
	for _, f := range m.Files {
		if !f.hasReliableTimes() {
			if f.Checksum, err = f.checksum(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// Watch makes every later write through a mapping show to [Model.Verify], and to a later identity.
func (m *Model) Watch(ctx context.Context) (err error) {
	for _, f := range m.Files {
		switch {
		case f.Checksum != "":
		case f.mayBeInMemory():
			f.Checksum, err = f.checksum(ctx)
		case f.mayHaveWriter():
			err = f.writeBack(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Verify is [Model.Unchanged], and also reads again the files that have a checksum.
func (m *Model) Verify(ctx context.Context) error {
	for _, f := range m.Files {
		if f.refreshTimes(); f.Checksum == "" {
			continue
		}
		if now, err := f.checksum(ctx); err != nil {
			return err
		} else if now != f.Checksum {
			return cmp.Or(f.Unchanged(), driver.Errorf(ErrChanged, "%s changed while it was read: it was written through a mapping or by another machine", f))
		}
	}
	return m.Unchanged()
}

// writeBack is clean with a context.
func (f *File) writeBack(ctx context.Context) error {
	done := make(chan struct{})
	go func() { f.clean(); close(done) }()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checksum returns the SHA-256 of the chunks' CRC-32s, in hexadecimal.
func (f *File) checksum(ctx context.Context) (string, error) {
	chunks := (f.Identity.Size + checksumChunk - 1) / checksumChunk
	sums := make([]byte, 4*chunks)
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i := int64(0); i < chunks && ctx.Err() == nil; i++ {
		readers.Go(func() error {
			crc := crc32.NewIEEE()
			size := min(checksumChunk, f.Identity.Size-i*checksumChunk)
			_, err := io.CopyBuffer(crc, io.NewSectionReader(f, i*checksumChunk, size), make([]byte, min(checksumRead, size)))
			binary.BigEndian.PutUint32(sums[4*i:], crc.Sum32())
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return "", f.Explain(err)
	}
	return fmt.Sprintf("%x", sha256.Sum256(sums)), ctx.Err()
}
