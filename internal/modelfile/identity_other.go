//go:build !linux

package modelfile

import "io/fs"

func identityOf(info fs.FileInfo) Identity { return portableIdentity(info) }

// No keeper runs here, so a checksum would be wasted.
func (*File) hasReliableTimes() bool { return true }

func awaitTick(int64) {}
