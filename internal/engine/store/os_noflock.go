//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package store

import "os"

// unlock leaves it to closing the file.
func unlock(*os.File) {}
