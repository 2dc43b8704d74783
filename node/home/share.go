package home

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	othersEnter = 0o011
	othersWrite = 0o022
	maxLinks    = 40
)

// Share opens the node to other accounts of its host, which give dir to Dial as if it were the home. It makes dir if
// need be. Accounts that allowed turns down get an HTTP refusal; the node's own never does. Each connection is judged
// once, as it comes.
func (h *Hold) Share(dir string, allowed func(uid int) bool) (net.Listener, error) {
	if err := h.prepareShare(dir); err != nil {
		return nil, fmt.Errorf("cannot open the node to other accounts in %s: %w", dir, err)
	}
	l, err := h.listenIn(dir, 0o666, allowed)
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (h *Hold) prepareShare(dir string) error {
	// The mode of a folder that exists is the operator's, who may have kept it to a group.
	err := os.Mkdir(dir, 0o755)
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	way, err := wayTo(dir)
	if err != nil {
		return err
	}
	for _, s := range way {
		if s.entry.IsDir() && s.entry.Mode()&othersEnter == 0 {
			return fmt.Errorf("they cannot enter %s; choose a folder outside the node's home, such as /run/souk", s.path)
		}
	}
	if err := vouch(way, os.Geteuid(), 0); err != nil {
		return fmt.Errorf("they could not tell it from a stranger's, since %w; have root make a folder such as /run/souk for this account", err)
	}
	if conn, err := dialSocket(h.ctx, dir); err == nil {
		_ = conn.Close()
		return errors.New("a node answers there already; choose another folder")
	}
	return nil
}

// checkListener returns an error unless a client may hand its files to the account that listens in dir.
func checkListener(dir string, node int) error {
	if node == os.Geteuid() {
		return nil
	}
	way, err := wayTo(dir)
	if err != nil {
		return err
	}
	if way[len(way)-1].entry.Mode()&othersEnter == 0 {
		return errNotYours(dir)
	}
	if err := vouch(way, node, os.Geteuid()); err != nil {
		return fmt.Errorf("%w: another account listens in %s, and may be an impostor, since %w; nothing was sent", fs.ErrPermission, dir, err)
	}
	return nil
}

// A step is one name that is looked up on the way to a folder.
type step struct {
	path          string
	parent, entry fs.FileInfo
}

// wayTo lists every step to dir, those inside links too. The last is the folder itself.
func wayTo(dir string) ([]step, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	var way []step
	at, links := "/", 0
	for names := strings.Split(dir, "/"); len(names) > 0; {
		s := step{path: filepath.Join(at, names[0])}
		if s.parent, err = os.Lstat(filepath.Dir(s.path)); err == nil {
			s.entry, err = os.Lstat(s.path)
		}
		if err != nil {
			return nil, err
		}
		way, names = append(way, s), names[1:]
		if s.entry.Mode()&fs.ModeSymlink == 0 {
			at = s.path
			continue
		}
		target, err := os.Readlink(s.path)
		if links++; links > maxLinks {
			err = syscall.ELOOP
		}
		if err != nil {
			return nil, err
		}
		if names = append(strings.Split(target, "/"), names...); filepath.IsAbs(target) {
			at = "/"
		}
	}
	return way, nil
}

// vouch returns an error unless the way leads to the node's own folder, and only root, the client or the node's account
// can have laid it. Where all may write, being the node's proves nothing: whoever came first is "the node".
func vouch(way []step, node, client int) error {
	for _, s := range way {
		owner, open := ownerOf(s.entry), s.parent.Mode()&othersWrite != 0
		trusted := owner == 0 || owner == client
		switch {
		case open && (!trusted || s.parent.Mode()&fs.ModeSticky == 0):
			return fmt.Errorf("other accounts can write in %s", filepath.Dir(s.path))
		case !trusted && owner != node:
			return fmt.Errorf("%s belongs to a third account", s.path)
		}
	}
	switch last := way[len(way)-1]; {
	case ownerOf(last.entry) != node:
		return fmt.Errorf("%s does not belong to the account that listens there", last.path)
	case last.entry.Mode()&othersWrite != 0:
		return fmt.Errorf("other accounts can write in %s", last.path)
	}
	return nil
}
