//go:build !linux

package modelfile

func (*File) mayBeInMemory() bool { return false }

func (f *File) clean() { _ = f.Sync() }

func (*File) mayHaveWriter() bool { return false }

func (*File) refreshTimes() {}
