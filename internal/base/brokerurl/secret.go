package brokerurl

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// PasswordParam names the file that takes the place of a URL's password.
const PasswordParam = "passwordfile"

// A Secret gives a password or token for the next login.
type Secret func() (string, error)

// Password returns the source of the URL's password: its own, or its passwordfile.
func (u *URL) Password() (Secret, error) {
	password, has := u.User.Password()
	switch {
	case !u.Params.Has(PasswordParam):
		return func() (string, error) { return password, nil }, nil
	case has && password != "":
		return nil, errors.New("the URL has both a password and a passwordfile; keep one")
	case u.User.Username() == "":
		return nil, errors.New("the URL has a passwordfile but no user; put USER@ before the host")
	}
	return u.SecretFile(PasswordParam)
}

// SecretFile returns a Secret that reads the file which a parameter names. It also reads that now, to check
// it.
func (u *URL) SecretFile(param string) (Secret, error) {
	path := u.Params.Get(param)
	read := func() (string, error) {
		text, err := os.ReadFile(path)
		if err != nil {
			return "", fmt.Errorf("the URL's %s: %w", param, err)
		}
		secret := strings.Trim(string(text), "\uFEFF \t\r\n")
		if secret == "" || strings.ContainsAny(secret, "\x00\r\n") {
			return "", fmt.Errorf("the URL's %s %s must hold one line, in UTF-8", param, path)
		}
		return secret, nil
	}
	_, err := read()
	return read, err
}
