// Package home guards a node's folder, and is the way from a client to the node that lives there.
//
// A node calls Claim, which makes it the only one in the home, then Listen, and at the very end Release. A client calls
// Dial. Login nodes share a home but often not its file locks, and never its sockets, so all of this also works through
// plain files:
//
//	claims/N      the Nth node to hold the home; its time is a heartbeat, and it is emptied on release
//	claims/lock-H held by that node, on host H, for as long as its process lives
//	souk.sock     the way in from the node's own host
//	tunnels/N-ID  a connection from another host
//
// Share adds a second socket, outside the home, for other accounts of the node's host.
package home

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"syscall"
)

// ErrNotRunning is wrapped by the error of Dial when no node answers.
var ErrNotRunning = errors.New("no node is running")

// Default returns the home to use when the user names none.
func Default() string {
	if dir := os.Getenv("SOUK_HOME"); dir != "" {
		return dir
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "souk")
	}
	return filepath.Join(userHome(), ".local", "state", "souk")
}

// userHome also works where HOME is unset, as under some service managers.
func userHome() string {
	if dir, err := os.UserHomeDir(); err == nil {
		return dir
	}
	if u, err := user.Current(); err == nil {
		return u.HomeDir
	}
	return "."
}

// Make creates the home if need be, and closes it to other accounts.
func Make(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the node's home: %w; choose another with --home", err)
	}
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return err
	case info.Mode()&fs.ModeSticky != 0:
		return fmt.Errorf("%s is shared by all accounts, and a node's home is private: give --home a folder of its own", dir)
	case !mine(info):
		return errNotYours(dir)
	}
	return os.Chmod(dir, 0o700)
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func mine(info fs.FileInfo) bool { return ownerOf(info) == os.Geteuid() }

func errNotYours(dir string) error {
	return fmt.Errorf("%w: %s belongs to another account, and only that account may use its node; give --home a folder of your own",
		fs.ErrPermission, dir)
}

func errNotRunning(dir string) error {
	if info, err := os.Stat(dir); err == nil && !mine(info) {
		return fmt.Errorf("%w in %s, which is another account's: a shared node answers only on its own host; ask its operator", ErrNotRunning, dir)
	}
	if usual, _ := filepath.Abs(Default()); dir == usual {
		return fmt.Errorf("%w in %s: start one with 'souk up'", ErrNotRunning, dir)
	}
	return fmt.Errorf("%w in %s: start one with 'souk up' and the same --home", ErrNotRunning, dir)
}
