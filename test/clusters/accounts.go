package clusters

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
)

// The accounts that Accounts makes. Ann is also in the group Lab.
const (
	Operator = "souk-operator"
	Ann      = "souk-ann"
	Bob      = "souk-bob"
	Lab      = "souk-lab"
)

const accountsVariable = "SOUK_TEST_ACCOUNTS"

// accountsScript takes a folder, a free id and the test binary with its arguments. It does not use useradd, whose
// renaming of /etc/passwd would undo the mounts of every cluster that is running.
const accountsScript = `set -e; top=$0 id=$1; shift
chmod 755 "$top"; mkdir -m 755 "$top/etc" "$top/etc/sudoers.d"
install -m 755 "$1" "$top/souk"; shift
cp -p /etc/passwd /etc/group "$top/etc"; install -m 600 /dev/null "$top/etc/shadow"
echo "` + Lab + `:x:$id:` + Ann + `" >>"$top/etc/group"
for name in ` + Operator + " " + Ann + " " + Bob + `; do
	id=$((id + 1))
	install -d -m 755 -o $id -g $id "$top/$name"
	echo "$name:x:$id:$id::$top/$name:/bin/bash" >>"$top/etc/passwd"
	echo "$name:x:$id:" >>"$top/etc/group"
	echo "$name:*:1::::::" >>"$top/etc/shadow"
done
echo "` + Operator + ` ALL=(` + Ann + `) NOPASSWD: $top/souk agent deputy" >"$top/etc/sudoers.d/souk"
chmod 440 "$top/etc/sudoers.d/souk"
for file in passwd group shadow sudoers.d; do
	[ ! -e /etc/$file ] || mount --bind "$top/etc/$file" /etc/$file
done
exec "$top/souk" "$@"`

// Accounts is m.Run for TestMain. As root it runs the tests from a copy of their binary that all can run, in a mount
// namespace that has the accounts Operator, Ann and Bob. Operator may run "BINARY agent deputy" as Ann through sudo.
// Clusters that the tests start have the accounts too.
func Accounts(m *testing.M) int {
	if os.Getenv(accountsVariable) != "" || exec.Command("unshare", "--mount", "true").Run() != nil {
		return m.Run()
	}
	top, err := os.MkdirTemp("/tmp", "souk-accounts-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(top)
	id := fmt.Sprint(1_000_000 + 4*rand.N(100_000))
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-c", accountsScript, top, id}, os.Args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), accountsVariable+"="+top), os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// WithAccounts is tests that run by Accounts, for a caller that takes anything with a Run.
type WithAccounts struct{ M *testing.M }

// Run runs the tests.
func (w WithAccounts) Run() int { return Accounts(w.M) }

// AccountsDir returns the folder that has each account's home under its name, or skips a test that has no accounts.
func AccountsDir(t testing.TB) string {
	t.Helper()
	top := os.Getenv(accountsVariable)
	if top == "" {
		t.Skip("making accounts needs root with CAP_SYS_ADMIN")
	}
	return top
}
