# shellcheck shell=bash
# Putting the extension's files where the chosen server looks for them.

# put_file MODE SOURCE TARGET: replace by rename. Writing over a library that a backend has
# mapped would crash it.
put_file() {
    install -D -m "$1" "$2" "$3.$$"
    mv -f "$3.$$" "$3"
}

library_directory() { echo "${WARM_PKGLIBDIR:-$("$PG_CONFIG" --pkglibdir)}"; }

extension_directory() { echo "${WARM_SHAREDIR:-$("$PG_CONFIG" --sharedir)}/extension"; }

# install_files LIBRARY DESTDIR
install_files() {
    local file
    put_file 755 "$1" "$2$(library_directory)/warm_am.so"
    for file in sql/*.sql warm_am.control; do
        put_file 644 "$file" "$2$(extension_directory)/${file##*/}"
    done
}

# in_private_server DESTDIR COMMAND...: run with PG_CONFIG naming a copy of the chosen server
# that also holds the files under DESTDIR.
in_private_server() {
    need_python_packages harness/requirements.txt
    python3 -m harness.stage --overlay "$1" "$PG_CONFIG" "${@:2}"
}
