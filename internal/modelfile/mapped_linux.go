package modelfile

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (f *File) fileSystem() uint32 {
	var fs unix.Statfs_t
	_ = unix.Fstatfs(int(f.Fd()), &fs) // a failure leaves 0, which is no file system's
	return uint32(fs.Type)
}

// From linux/fs.h and linux/fiemap.h.
const (
	ioctlFiemap = 0xc020660b
	fiemapSync  = 1
)

// fiemap asks where the file starts on its disk. Overlayfs hands that to the layer that has the file.
func (f *File) fiemap(flags uint32) (errno syscall.Errno) {
	request := struct {
		start, length  uint64
		flags, _, _, _ uint32
	}{length: 1, flags: flags}
	if raw, err := f.SyscallConn(); err == nil { // it fails only for a closed file, as Control does
		_ = raw.Control(func(fd uintptr) {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, ioctlFiemap, uintptr(unsafe.Pointer(&request)))
		})
	}
	return errno
}

// mayBeInMemory is also true in a layer of overlayfs that shows no disk.
func (f *File) mayBeInMemory() bool {
	fs := f.fileSystem()
	return fs == unix.TMPFS_MAGIC || fs == unix.RAMFS_MAGIC || fs == unix.HUGETLBFS_MAGIC ||
		fs == unix.OVERLAYFS_SUPER_MAGIC && f.fiemap(0) != 0
}

// clean writes the file's dirty pages back. They are also clean if the disk fails, and a read-only file system has none.
func (f *File) clean() {
	_ = f.Sync()
	_ = f.fiemap(fiemapSync) // a volatile overlayfs ignores fsync, but not this
}

// mayHaveWriter is false if no process has the file open or mapped for writing, which is when Linux grants
// a read lease. Only the file's owner gets one, and overlayfs does not count a mapping whose descriptor is closed.
func (f *File) mayHaveWriter() bool {
	if f.fileSystem() == unix.OVERLAYFS_SUPER_MAGIC {
		return true
	}
	// A writer that comes during the lease causes a signal, and SIGIO would end a process that does not handle it.
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETSIG, int(unix.SIGURG))
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		return true
	}
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file also ends it
	return false
}

// refreshTimes has a network file system ask its server, in place of answering from its cache.
func (f *File) refreshTimes() {
	_ = unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t)) // Stat follows
}
