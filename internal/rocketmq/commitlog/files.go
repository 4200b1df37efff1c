// Package commitlog reads and writes the commit-log files of a RocketMQ broker.
//
// A log is a directory of files of one size, each named after the log offset of
// its first byte. A record never spans two files:
//
//	full file  record record ... size(4) CBD43194 leftovers
//	last file  record record ... zeros
//
// The filler's size covers the rest of its file. A broker may have prepared
// further files, which are all zeros.
package commitlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/mq/mq/internal/record"
)

const (
	magicFiller = 0xCBD43194

	fillerSize = 8  // A filler is a size and a magic, with which a record starts too.
	offsetAt   = 28 // A record states its own log offset here.
	headSize   = offsetAt + 8
	nameDigits = 20
)

var be = binary.BigEndian

// File is one file of a log.
type File struct {
	Path        string
	Config      string // This is the broker's config directory, if List was given its store directory.
	Start, Size int64  // These are its first byte's log offset and its length.
	successor   int64  // This is the Start of the next file that has been written to, or 0.
}

// List returns the files of the log at path, in order. The path is one file, a
// directory of them, or a broker's store directory.
func List(path string) ([]File, error) {
	paths, err := pathsIn(path)
	if err != nil {
		return nil, err
	}
	files, successor := make([]File, len(paths)), int64(0)
	for i := len(paths) - 1; i >= 0; i-- {
		f, written, err := describe(paths[i])
		if err != nil {
			return nil, err
		}
		f.successor = successor
		if written {
			successor = f.Start
		}
		if dir := filepath.Dir(f.Path); dir == filepath.Join(path, logDir) {
			f.Config = ConfigBeside(dir)
		}
		files[i] = f
	}
	return files, nil
}

func pathsIn(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, e := range entries {
		if e.Name() == logDir {
			return pathsIn(filepath.Join(path, e.Name()))
		} else if _, ok := startOf(e.Name()); ok {
			paths = append(paths, filepath.Join(path, e.Name()))
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no commit-log files, whose names are %d digits", path, nameDigits)
	}
	return paths, nil
}

func nameOf(start int64) string { return fmt.Sprintf("%0*d", nameDigits, start) }

func startOf(name string) (int64, bool) {
	start, err := strconv.ParseUint(name, 10, 62)
	return int64(start), err == nil && len(name) == nameDigits
}

// describe also reports whether the file has been written to.
func describe(path string) (f File, written bool, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return f, false, err
	} else if !info.Mode().IsRegular() {
		return f, false, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return f, false, err
	}
	defer file.Close()
	var head [headSize]byte
	if _, err := file.ReadAt(head[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return f, false, err
	}
	start, named := startOf(filepath.Base(path))
	if !named { // The file is a renamed copy.
		if !isRecord(head[:]) {
			return f, false, fmt.Errorf("%s is not a RocketMQ commit-log file", path)
		}
		start = int64(be.Uint64(head[offsetAt:]))
	}
	return File{Path: path, Start: start, Size: info.Size()}, head != [headSize]byte{}, nil
}

func isRecord(head []byte) bool {
	magic := be.Uint32(head[4:])
	return magic == record.MagicV1 || magic == record.MagicV2
}
