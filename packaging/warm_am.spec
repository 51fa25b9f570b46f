# For the layout of the PostgreSQL project's RPM repository:
#     rpmbuild --rebuild --define 'pgmajorversion 17' warm_am_*.src.rpm
# With "--without vendor", cargo takes the same crates from its registry.
%bcond_without vendor
%{!?pgmajorversion:%global pgmajorversion 18}
%{!?pginstdir:%global pginstdir /usr/pgsql-%{pgmajorversion}}
%{!?pg_config:%global pg_config %{pginstdir}/bin/pg_config}

# The headers may refer to symbols that a minor release added, so an older server will not do.
%global pgversion %(%{pg_config} --version 2>/dev/null | grep -Eom1 '[0-9]+[.][0-9]+' | head -n 1 | grep . || echo %{pgmajorversion})

# The release build has no debugging information.
%global debug_package %{nil}

Name:           warm_am_%{pgmajorversion}
Version:        0.3.0
Release:        1%{?dist}
Summary:        PostgreSQL tables whose updates skip unchanged indexes
# The last three are those of the crates that are linked in.
License:        PostgreSQL AND MIT AND Unicode-3.0 AND Zlib
Source0:        warm_am-%{version}.tar.gz
Source1:        warm_am-%{version}-vendor.tar.gz

BuildRequires:  cargo
BuildRequires:  clang-devel
BuildRequires:  gcc
BuildRequires:  libicu-devel
BuildRequires:  make
BuildRequires:  postgresql%{pgmajorversion}-devel
BuildRequires:  rust >= 1.95
BuildRequires:  /usr/bin/flock
Requires:       postgresql%{pgmajorversion}-server >= %{pgversion}

%description
The warm table access method stores rows as heap does, but an update that
stays on its page writes only to the indexes whose entry changed. It needs
no preloading and no restart.

%prep
%setup -q -n warm_am-%{version} %{?with_vendor:-a 1}

%build
export WARM_CACHE=${WARM_CACHE:-$PWD/build/cache}
%if %{with vendor}
export CARGO_HOME=$PWD/build/cargo
%endif
make PG_CONFIG=%{pg_config}

%install
make install PG_CONFIG=%{pg_config} DESTDIR=%{buildroot} \
    WARM_PKGLIBDIR=%{pginstdir}/lib WARM_SHAREDIR=%{pginstdir}/share

%files
%license LICENSE
%doc README.md CHANGELOG.md docs contrib
%{pginstdir}/lib/warm_am.so
%{pginstdir}/share/extension/warm_am.control
%{pginstdir}/share/extension/warm_am--*.sql

%changelog
* Mon Jan 04 2027 Warmam maintainers <maintainers@users.noreply.warmam.example> - 0.3.0-1
- Package warm_am 0.3.0. CHANGELOG.md says what to do after an upgrade.
