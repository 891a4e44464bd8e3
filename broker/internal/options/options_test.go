package options

import "testing"

func TestANameThatIsRefusedGetsADigest(t *testing.T) {
	for limit, want := range map[int]string{9: "abc.retry", 8: "ba7816bf8f01cfea.retry"} {
		if got := HelperName("abc", ".retry", func(name string) bool { return len(name) <= limit }); got != want {
			t.Errorf("with at most %d bytes the name is %q, want %q", limit, got, want)
		}
	}
}
