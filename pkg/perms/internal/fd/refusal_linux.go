package fd

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// TopError describes an error at the top directory. A refusal there is taken
// for one of the whole storage, and becomes ErrRefused.
func TopError(err error) error {
	if IsRefusal(err) {
		return fmt.Errorf("%w: the top: %w", ErrRefused, err)
	}
	return fmt.Errorf("the top: %w", err)
}

// IsRefusal reports whether a retry would meet the same error, as with EPERM and unlike EIO.
func IsRefusal(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.EPERM, unix.EACCES, unix.EROFS, unix.EOPNOTSUPP, unix.ENOSYS:
		return true
	case unix.EINVAL, unix.EOVERFLOW: // An ID that the server or the user namespace cannot map.
		return true
	}
	return errors.Is(err, ErrIgnored)
}
