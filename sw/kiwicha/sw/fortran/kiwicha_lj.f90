! Pair forces in one call, on the lj-engine core, over Kiwicha's C library.
! Atoms and species count from 1. A stat of 0 is success; any other is a kiwicha_status.
module kiwicha_lj
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: lj_open, lj_forces, lj_close, lj_message, lj_sampled

  integer, parameter, public :: lj_ok = 0, lj_bad_argument = 1, lj_bad_state = 2, lj_out_of_range = 9

  type, public :: lj_engine
    private
    type(c_ptr) :: core = c_null_ptr
  end type

  type, bind(c), public :: lj_report
    real(c_double) :: energy = 0, virial(3, 3) = 0
    integer(c_int64_t) :: pairs = 0, cycles = 0, atoms(2) = -1
    integer(c_int32_t) :: errors = 0
    character(kind=c_char) :: text(200) = c_null_char
    real(c_double) :: coulomb_energy = 0
  end type

  ! A pair potential for the format table: samples, where r rises to the cutoff and force may be left out, or else
  ! Lennard-Jones. With neither, the pair does not interact.
  type, public :: lj_curve
    real(c_double) :: cutoff = 0, epsilon = 0, sigma = 0
    real(c_double), allocatable :: r(:), energy(:), force(:)
    logical :: shift = .false.
  end type

  abstract interface
    function energy_at(r)
      import
      real(c_double), intent(in) :: r
      real(c_double) :: energy_at
    end function
  end interface

  ! The second argument is the path of a virtual device, or the address of a C kiwicha_transport.
  interface lj_open
    module procedure open_virtual, open_transport
  end interface

  ! Epsilon, sigma and cutoff are numbers, or else matrices over the species. Or a matrix of curves takes their place.
  interface lj_forces
    module procedure forces_of_one_species, forces_of_a_mixture, forces_of_curves
  end interface

  ! The cause in a report, or the meaning of a stat.
  interface lj_message
    module procedure report_message, stat_message
  end interface

  type, bind(c) :: curve_t
    real(c_double) :: cutoff = 0
    type(c_funptr) :: function = c_null_funptr
    type(c_ptr) :: context = c_null_ptr
    integer(c_size_t) :: samples = 0
    type(c_ptr) :: r = c_null_ptr, energy = c_null_ptr, force = c_null_ptr
    real(c_double) :: epsilon = 0, sigma = 0, inner = 0
    integer(c_int32_t) :: shift = 0
    type(c_ptr) :: name = c_null_ptr
  end type

  type, bind(c) :: system_t
    integer(c_size_t) :: atoms
    type(c_ptr) :: positions = c_null_ptr, species = c_null_ptr
    real(c_double) :: cell(3, 3) = 0
    integer(c_int32_t) :: periodic(3) = 0, species_count
    type(c_ptr) :: epsilon = c_null_ptr, sigma = c_null_ptr, cutoff = c_null_ptr
    integer(c_int32_t) :: shift = 0, first_number = 1
    type(c_ptr) :: curves = c_null_ptr, charges = c_null_ptr, coulomb = c_null_ptr, excluded_coulomb = c_null_ptr
    integer(c_size_t) :: exclusion_count = 0
    type(c_ptr) :: exclusions = c_null_ptr
  end type

  include 'kiwicha_transport.inc'

  interface
    integer(c_int) function kiwicha_lj_engine_open(core, transport) bind(c)
      import
      type(c_ptr), intent(out) :: core
      type(c_ptr), value :: transport
    end function
    subroutine kiwicha_lj_engine_close(core) bind(c)
      import
      type(c_ptr), value :: core
    end subroutine
    integer(c_int) function kiwicha_lj_engine_forces(core, system, forces, report) bind(c)
      import
      type(c_ptr), value :: core
      type(system_t), intent(in) :: system
      real(c_double), intent(inout) :: forces(*)
      type(lj_report), intent(out) :: report
    end function
  end interface

contains

  subroutine open_virtual(engine, path, stat)
    type(lj_engine), intent(inout) :: engine
    character(*), intent(in) :: path
    integer, intent(out) :: stat
    type(transport_t), target :: transport

    stat = kiwicha_open_virtual(transport, trim(path) // c_null_char, virtual_memory_bytes)
    if (stat /= lj_ok) return
    call open_transport(engine, c_loc(transport), stat)
    if (stat /= lj_ok) call kiwicha_close(transport)
  end subroutine

  subroutine open_transport(engine, transport, stat)
    type(lj_engine), intent(inout) :: engine
    type(c_ptr), intent(in) :: transport
    integer, intent(out) :: stat

    stat = lj_bad_state
    if (.not. c_associated(engine%core)) stat = kiwicha_lj_engine_open(engine%core, transport)
  end subroutine

  subroutine lj_close(engine)
    type(lj_engine), intent(inout) :: engine

    call kiwicha_lj_engine_close(engine%core)
    engine%core = c_null_ptr
  end subroutine

  ! x and f are 3 x atoms. The columns of cell are its vectors, all periodic unless periodic says otherwise.
  subroutine forces_of_a_mixture(engine, x, epsilon, sigma, cutoff, f, report, stat, cell, periodic, shift, species)
    type(lj_engine), intent(in) :: engine
    real(c_double), intent(in), target, contiguous :: x(:, :), epsilon(:, :), sigma(:, :), cutoff(:, :)
    real(c_double), intent(inout), contiguous :: f(:, :)
    type(lj_report), intent(out) :: report
    integer, intent(out) :: stat
    real(c_double), intent(in), optional :: cell(3, 3)
    logical, intent(in), optional :: periodic(3), shift
    integer(c_int32_t), intent(in), target, contiguous, optional :: species(:)
    type(system_t) :: system

    if (size(epsilon) == 0 .or. any([shape(epsilon), shape(sigma), shape(cutoff)] /= size(epsilon, 1))) then
      call refuse('the parameters must be square and of one size', report, stat)
      return
    end if
    system = system_t(atoms=size(x, 2), species_count=size(epsilon, 1), &
                      epsilon=c_loc(epsilon), sigma=c_loc(sigma), cutoff=c_loc(cutoff))
    if (present(shift)) system%shift = merge(1, 0, shift)
    call compute(engine, system, x, f, report, stat, cell, periodic, species)
  end subroutine

  ! coulomb is the curve of two unit charges, and excluded_coulomb that of excluded ones. exclusions is 2 x pairs.
  subroutine forces_of_curves(engine, x, curves, f, report, stat, cell, periodic, species, &
                              charges, coulomb, excluded_coulomb, exclusions)
    type(lj_engine), intent(in) :: engine
    real(c_double), intent(in), target, contiguous :: x(:, :)
    type(lj_curve), intent(in), target :: curves(:, :)
    real(c_double), intent(inout), contiguous :: f(:, :)
    type(lj_report), intent(out) :: report
    integer, intent(out) :: stat
    real(c_double), intent(in), optional :: cell(3, 3)
    logical, intent(in), optional :: periodic(3)
    integer(c_int32_t), intent(in), target, contiguous, optional :: species(:)
    real(c_double), intent(in), target, contiguous, optional :: charges(:)
    type(lj_curve), intent(in), target, optional :: coulomb, excluded_coulomb
    integer, intent(in), optional :: exclusions(:, :)
    type(curve_t), target :: pairs(size(curves, 1), size(curves, 2)), charged(2)
    integer(c_int64_t), allocatable, target :: excluded(:, :)
    type(system_t) :: system
    logical :: sound
    integer :: a, b

    sound = size(curves) > 0 .and. size(curves, 1) == size(curves, 2)
    if (present(charges)) sound = sound .and. size(charges) == size(x, 2)
    if (present(exclusions)) sound = sound .and. size(exclusions, 1) == 2
    do b = 1, size(curves, 2)
      do a = 1, size(curves, 1)
        call describe(curves(a, b), pairs(a, b), sound)
      end do
    end do
    if (present(coulomb)) call describe(coulomb, charged(1), sound)
    if (present(excluded_coulomb)) call describe(excluded_coulomb, charged(2), sound)
    if (.not. sound) then
      call refuse('curves must be square, the columns of each of one length, charges one for each atom, &
                  &and exclusions 2 x pairs', report, stat)
      return
    end if

    system = system_t(atoms=size(x, 2), species_count=size(curves, 1), curves=c_loc(pairs))
    if (present(charges) .and. size(x) > 0) system%charges = c_loc(charges)
    if (present(coulomb)) system%coulomb = c_loc(charged(1))
    if (present(excluded_coulomb)) system%excluded_coulomb = c_loc(charged(2))
    if (present(exclusions)) then
      allocate (excluded(2, size(exclusions, 2)))
      excluded(:, :) = exclusions
      system%exclusion_count = size(excluded, 2)
      if (size(excluded) > 0) system%exclusions = c_loc(excluded)
    end if
    call compute(engine, system, x, f, report, stat, cell, periodic, species)
  end subroutine

  ! A curve from a function of r, sampled from inner, by default a 200th of the cutoff.
  function lj_sampled(energy, cutoff, inner, shift) result(curve)
    procedure(energy_at) :: energy
    real(c_double), intent(in) :: cutoff
    real(c_double), intent(in), optional :: inner
    logical, intent(in), optional :: shift
    type(lj_curve) :: curve
    integer, parameter :: samples = 2048
    real(c_double) :: first
    integer :: at

    first = cutoff / 200
    if (present(inner)) first = max(first, inner)
    if (present(shift)) curve%shift = shift
    curve%cutoff = cutoff
    allocate (curve%r(samples), curve%energy(samples))
    do at = 1, samples
      curve%r(at) = cutoff * (first / cutoff)**(real(samples - at, c_double) / (samples - 1))
      curve%energy(at) = energy(curve%r(at))
    end do
  end function

  subroutine describe(curve, described, sound)
    type(lj_curve), intent(in), target :: curve
    type(curve_t), intent(out) :: described
    logical, intent(inout) :: sound

    described = curve_t(cutoff=curve%cutoff, epsilon=curve%epsilon, sigma=curve%sigma, shift=merge(1, 0, curve%shift))
    if (allocated(curve%r) .neqv. allocated(curve%energy)) sound = .false.
    if (.not. (allocated(curve%r) .and. allocated(curve%energy))) return
    if (size(curve%r) == 0 .or. size(curve%energy) /= size(curve%r)) sound = .false.
    if (allocated(curve%force)) sound = sound .and. size(curve%force) == size(curve%r)
    if (.not. sound) return
    described%samples = size(curve%r)
    described%r = c_loc(curve%r)
    described%energy = c_loc(curve%energy)
    if (allocated(curve%force)) described%force = c_loc(curve%force)
  end subroutine

  subroutine compute(engine, system, x, f, report, stat, cell, periodic, species)
    type(lj_engine), intent(in) :: engine
    type(system_t), intent(inout) :: system
    real(c_double), intent(in), target, contiguous :: x(:, :)
    real(c_double), intent(inout), contiguous :: f(:, :)
    type(lj_report), intent(out) :: report
    integer, intent(out) :: stat
    real(c_double), intent(in), optional :: cell(3, 3)
    logical, intent(in), optional :: periodic(3)
    integer(c_int32_t), intent(in), target, contiguous, optional :: species(:)
    logical :: sound

    sound = size(x, 1) == 3 .and. all(shape(f) == shape(x))
    if (present(species)) sound = sound .and. size(species) == size(x, 2)
    if (.not. sound) then
      call refuse('x and f must be 3 x atoms, and species one for each atom', report, stat)
      return
    end if
    if (size(x) > 0) system%positions = c_loc(x)
    if (size(x) > 0 .and. present(species)) system%species = c_loc(species)
    if (present(cell)) system%cell = cell
    if (present(cell)) system%periodic = 1
    if (present(periodic)) system%periodic = merge(1, 0, periodic)
    stat = kiwicha_lj_engine_forces(engine%core, system, f, report)
  end subroutine

  subroutine refuse(cause, report, stat)
    character(*), intent(in) :: cause
    type(lj_report), intent(out) :: report
    integer, intent(out) :: stat

    stat = lj_bad_argument
    report%text(:len(cause)) = transfer(cause, report%text)
  end subroutine

  subroutine forces_of_one_species(engine, x, epsilon, sigma, cutoff, f, report, stat, cell, periodic, shift)
    type(lj_engine), intent(in) :: engine
    real(c_double), intent(in) :: x(:, :), epsilon, sigma, cutoff
    real(c_double), intent(inout) :: f(:, :)
    type(lj_report), intent(out) :: report
    integer, intent(out) :: stat
    real(c_double), intent(in), optional :: cell(3, 3)
    logical, intent(in), optional :: periodic(3), shift

    call forces_of_a_mixture(engine, x, reshape([epsilon], [1, 1]), reshape([sigma], [1, 1]), &
                             reshape([cutoff], [1, 1]), f, report, stat, cell, periodic, shift)
  end subroutine

  function report_message(report) result(message)
    type(lj_report), intent(in) :: report
    character(:), allocatable :: message

    message = transfer(report%text, repeat(' ', size(report%text)))
    message = message(:index(message, c_null_char) - 1)
  end function

  include 'kiwicha_message.inc'

end module
