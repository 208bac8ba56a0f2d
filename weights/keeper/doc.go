// Package keeper holds loaded weights on their device, so that a host that crashes or is deployed
// again attaches to them and uploads no tensor, and replicas on one GPU share one copy.
//
// A keeper holds only descriptors: it opens no device and no model. "memctl keep" runs [Serve],
// and a host names its socket in [github.com/devmem-go/devmem/weights.Options]. It needs Linux.
//
// # Entries
//
// An entry is one load of a model on one device. A later load attaches to it if it has the same device,
// by UUID; the same files, by resolved path, device, inode, size, mtime and ctime; and the same choice of
// tensors and slices. So a file that was written, replaced or touched is loaded again. Where a file system's times are
// whole seconds, the first load of a file that has just changed waits up to 2 s, so that the next change shows.
//
// A write through a shared mapping advances those times only on a disk, and only if its page is clean. So a load
// first has the files written back, unless it is sure that they have no writer.
//
// Times are trusted only on ext2 to ext4, XFS, Btrfs, F2FS, bcachefs and ZFS, and in a layer of overlayfs that answers FIEMAP
// and has times finer than seconds. Other files, as on tmpfs, NFS, SMB or FUSE, are also compared by a checksum, so a host attaches only to
// the bytes that it would read itself. It reads those files once to attach, and three times to load, through the page cache.
//
// An entry is in use while a Set of it is open on an open device, or a Python array of it lives, and then only
// [Drop] removes it. Unused entries go, the oldest first, in three cases:
//
//   - A new entry would pass [Options.Limit]. If that cannot make room, none go, and the host keeps its load to itself.
//   - The driver has no memory for a host that is loading or has a set open. The host's own limit drops none.
//   - A new version of one of their files is loaded.
//
// # Failures
//
// A host that dies or fails while loading leaves no entry, and a waiting host loads instead. One that is stopped
// loses its turn after 5 s. An entry whose memory the driver refuses is dropped and loaded again. A recovery maps
// kept weights again without the keeper.
//
// The loader seals its buffers before it hands them over. Until then they are writable, as in any load, so a stray
// kernel of that same host could damage them unnoticed.
//
// # Access
//
// The socket has mode 0600, and each end checks by peer credentials that the other runs as the same user. Root
// is no exception. The socket's folder has to exist, and its path has at most 105 bytes.
package keeper
