package trust

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/souk/souk/store/codec"
)

func sampleToken() Token {
	founder, r := founding()
	return Token{
		Grid: r.Grid(), Inviter: []byte(founder.id), Secret: bytes.Repeat([]byte{7}, secretSize),
		Contacts: []Contact{{ID: []byte(founder.id), Addrs: []string{"127.0.0.1:7420"}}},
	}
}

// Other sites and later versions read these bytes. If they change, so must a version number.
func TestGoldenBytes(t *testing.T) {
	founder, r := founding()
	admin := founder.admits(1, "admin", true, 2)
	plain := admin.admits(2, "plain", false, 3)
	r = r.with([]Record{admin.cert, plain.cert, founder.revokes(admin, plain.cert)})
	token := sampleToken()
	s := &Store{Folder: &Folder{dir: filepath.Join(t.TempDir(), "trust")}, id: founder.id}
	value(0, os.Mkdir(s.dir, 0o700))
	value(0, Save(s.Folder, keyFile, value(founder.key.Raw())))
	value(0, s.commit(r, []invitation{{Secret: token.Secret, Admin: true, Expires: 1 << 40, UsedBy: []byte(admin.id)}}))

	got := fmt.Sprintf("token\n%s\n\nrequest\n%s", value(token.Encode()), hex.Dump(value(codec.Encode(token.request(Site{ID: admin.id, Name: "admin"})))))
	for _, name := range []string{keyFile, rosterFile} {
		got += fmt.Sprintf("\n%s\n%s", name, hex.Dump(value(os.ReadFile(filepath.Join(s.dir, name)))))
	}
	if got != string(value(os.ReadFile("testdata/golden.txt"))) {
		t.Errorf("the format changed to:\n%s", got)
	}
	hasMembers(t, value(s.reopen("founder")).Roster(), "founder", "plain")
}

func TestATokenSurvivesMail(t *testing.T) {
	text := value(sampleToken().Encode())
	for _, mailed := range []string{text + "\n", "“" + text + "”", "`" + text + "`", "> " + text[:70] + "\r\n> \u200b" + text[70:]} {
		if got, err := ParseToken(mailed); err != nil || !reflect.DeepEqual(got, sampleToken()) {
			t.Errorf("%q gave %v, %v", mailed, got, err)
		}
	}
	for end := len(tokenPrefix); end < len(text); end++ {
		_, err := ParseToken(text[:end])
		refused(t, err, "cut short")
	}
	for _, other := range []string{"", "lyon:7420", tokenPrefix + strings.Repeat("A", maxToken)} {
		_, err := ParseToken(other)
		refused(t, err, "not an invitation")
	}
}

func FuzzToken(f *testing.F) {
	f.Add([]byte(value(sampleToken().Encode())))
	f.Add(value(codec.Encode(sampleToken())))
	f.Fuzz(func(t *testing.T, data []byte) {
		// The second text has a true checksum, which lets the fuzzer past it.
		for _, text := range []string{string(data), tokenText(data)} {
			if token, err := ParseToken(text); err == nil {
				once := value(token.Encode())
				if twice := value(value(ParseToken(once)).Encode()); once != twice {
					t.Fatalf("%s became %s", once, twice)
				}
			}
		}
	})
}

// FuzzStatement signs the fuzzer's bytes with an admin's key, so that they get past the signature.
func FuzzStatement(f *testing.F) {
	founder, r := founding()
	admin := founder.admits(1, "admin", true, 2)
	r = r.with([]Record{admin.cert})
	f.Add(admin.admits(2, "plain", false, 3).cert.Body)
	f.Add(admin.revokes(founder, admin.cert).Body)
	f.Fuzz(func(t *testing.T, body []byte) {
		if r.with([]Record{value(Seal(admin.key, rosterPurpose, body))}).Expelled() {
			t.Fatal("an admin expelled the founder")
		}
	})
}
