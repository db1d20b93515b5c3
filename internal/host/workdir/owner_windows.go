package workdir

import (
	"io/fs"
)

// The temporary and cache directories are inside the user's profile.
func mine(fs.FileInfo) bool { return true }

func writableByOthers(fs.FileInfo) bool { return false }
