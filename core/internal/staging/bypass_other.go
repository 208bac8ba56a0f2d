//go:build !amd64 || race

package staging

func copyPastCaches(dst, src []byte) { copy(dst, src) }
