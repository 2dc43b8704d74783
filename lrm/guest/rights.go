package guest

import (
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/souk/souk/lrm/login"
)

// checkRights refuses an account that can get at the node. It runs as the account, so that the kernel judges, with
// groups, access lists and all.
func (b *brief) checkRights() error {
	for _, path := range b.Secrets {
		if unix.Access(path, unix.R_OK) == nil || unix.Access(path+"/.", unix.X_OK) == nil {
			return fmt.Errorf("it can read %s; close that to other accounts, as with chmod go-rwx", path)
		}
	}
	for _, path := range append(b.Secrets, b.Binary) {
		for part, info := range upFrom(path) {
			if owner(info) == b.UID || info.Mode()&fs.ModeSticky == 0 && unix.Access(part, unix.W_OK) == nil {
				return fmt.Errorf("it can change %s, and so take over the node through %s; take that right away", part, path)
			}
		}
	}
	return nil
}

// makeWorkDir returns a folder that only the account can enter, and that no third account can move or replace.
func (b *brief) makeWorkDir(account login.Env) (dir string, err error) {
	if dir = filepath.Join(account.Get("HOME"), ".souk-guest", b.Site); b.Dir != "" {
		dir = filepath.Join(b.Dir, account.Get("USER"), b.Site)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	for part, info := range upFrom(dir) {
		if uid := owner(info); uid != b.UID && uid != b.NodeUID && uid != 0 {
			return "", fmt.Errorf("%s belongs to a third account", part)
		} else if info.Mode()&0o022 != 0 && info.Mode()&fs.ModeSticky == 0 {
			return "", fmt.Errorf("other accounts can write in %s", part)
		}
	}
	return dir, os.Chmod(dir, 0o700)
}

// upFrom gives a path and the folders above it, but for those that cannot be seen.
func upFrom(path string) iter.Seq2[string, fs.FileInfo] {
	return func(yield func(string, fs.FileInfo) bool) {
		for last := ""; path != last; last, path = path, filepath.Dir(path) {
			if info, err := os.Lstat(path); err == nil && !yield(path, info) {
				return
			}
		}
	}
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
