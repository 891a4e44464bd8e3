package handler

import (
	"net/http"
	"strings"

	"github.com/weir/weir/internal/base/mask"
)

// minSecret keeps a short value from masking parts of ordinary words.
const minSecret = 6

// secrets are the credentials that a service may repeat in an error.
type secrets struct {
	replacer *strings.Replacer
	longest  int
}

// secretsOf collects the credentials in a request's URL and in the headers that the user has added.
func secretsOf(req *http.Request, own http.Header) secrets {
	password, _ := req.URL.User.Password()
	values := []string{password, req.Header.Get("Authorization")}
	for _, more := range own {
		values = append(values, more...)
	}
	for _, more := range req.URL.Query() {
		values = append(values, more...)
	}
	for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
		_, encoded, _ := strings.Cut(pair, "=")
		values = append(values, encoded)
	}

	var s secrets
	var pairs []string
	for _, value := range values {
		// A scheme such as Bearer comes first, and is no secret.
		if secret := value[strings.IndexByte(value, ' ')+1:]; len(secret) >= minSecret {
			pairs = append(pairs, secret, mask.Sign)
			s.longest = max(s.longest, len(secret))
		}
	}
	s.replacer = strings.NewReplacer(pairs...)
	return s
}

// mask returns text without secrets. It must come before any cut, which could split one.
func (s secrets) mask(text string) []byte { return []byte(s.replacer.Replace(text)) }

// A maskedError has another text than its cause.
type maskedError struct {
	text  string
	cause error
}

func (e maskedError) Error() string { return e.text }
func (e maskedError) Unwrap() error { return e.cause }

// maskError returns err without secrets in its text. An error of net/http quotes a reply that it cannot read.
func (s secrets) maskError(err error) error {
	text := s.mask(err.Error())
	return maskedError{strings.ToValidUTF8(string(text[:min(len(text), maxExplanation)]), "?"), err}
}
