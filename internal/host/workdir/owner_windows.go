package workdir

import (
	"io/fs"
	"os"
)

func sharedBases() []string { return []string{os.TempDir()} }

// The temporary and cache directories are inside the user's profile.
func mine(fs.FileInfo) bool { return true }

func writableByOthers(fs.FileInfo) bool { return false }
