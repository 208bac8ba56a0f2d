package modelfile

import (
	"io/fs"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func identityOf(info fs.FileInfo) Identity {
	id, stat := portableIdentity(info), info.Sys().(*syscall.Stat_t)
	id.Changed, id.Device, id.Inode = stat.Ctim.Nano(), stat.Dev, stat.Ino
	return id
}

// zfsMagic is from OpenZFS, which is not part of Linux.
const zfsMagic = 0x2fc12fc1

// hasReliableTimes reports whether the file is on a disk where this kernel stamps every change. Elsewhere a read may give new bytes
// under old times, even after statx with AT_STATX_FORCE_SYNC: 9p ignores that, and a FUSE server may answer from its own cache.
func (f *File) hasReliableTimes() bool {
	switch f.fileSystem() {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic:
		return true
	case unix.OVERLAYFS_SUPER_MAGIC:
		// An EROFS image also answers FIEMAP, but its builder chose its times, in whole seconds and often the same for every version.
		return !f.mayBeInMemory() && f.Identity.Changed%int64(time.Second) != 0
	}
	return false
}

// awaitTick waits until a write would give a file a later time than changed. The clock that
// stamps files ticks every 1 to 10 ms, so a write within the same tick would leave no trace.
// A time in the future is another machine's.
func awaitTick(changed int64) {
	for clock(unix.CLOCK_REALTIME_COARSE) <= changed && changed <= clock(unix.CLOCK_REALTIME) {
		time.Sleep(time.Millisecond)
	}
}

func clock(id int32) int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // every kernel that Go supports has both
	return now.Nano()
}
