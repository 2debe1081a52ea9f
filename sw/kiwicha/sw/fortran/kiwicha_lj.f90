! Lennard-Jones forces in one call, on the lj-engine core, over Kiwicha's C library.
! Atoms and species count from 1. A stat of 0 is success; any other is a kiwicha_status.
module kiwicha_lj
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: lj_open, lj_forces, lj_close, lj_message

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

  ! The second argument is the path of a virtual device, or the address of a C kiwicha_transport.
  interface lj_open
    module procedure open_virtual, open_transport
  end interface

  ! Epsilon, sigma and cutoff are numbers, or else matrices over the species.
  interface lj_forces
    module procedure forces_of_one_species, forces_of_a_mixture
  end interface

  ! The cause in a report, or the meaning of a stat.
  interface lj_message
    module procedure report_message, stat_message
  end interface

  type, bind(c) :: system_t
    integer(c_size_t) :: atoms
    type(c_ptr) :: positions = c_null_ptr, species = c_null_ptr
    real(c_double) :: cell(3, 3) = 0
    integer(c_int32_t) :: periodic(3) = 0, species_count
    type(c_ptr) :: epsilon, sigma, cutoff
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
    character(*), parameter :: misshapen = &
      'x and f must be 3 x atoms, species one for each atom, and the parameters square and of one size'
    type(system_t) :: system
    logical :: sound

    sound = size(x, 1) == 3 .and. all(shape(f) == shape(x)) .and. size(epsilon) > 0
    sound = sound .and. all([shape(epsilon), shape(sigma), shape(cutoff)] == size(epsilon, 1))
    if (present(species)) sound = sound .and. size(species) == size(x, 2)
    if (.not. sound) then
      stat = lj_bad_argument
      report%text(:len(misshapen)) = transfer(misshapen, report%text)
      return
    end if

    system = system_t(atoms=size(x, 2), species_count=size(epsilon, 1), &
                      epsilon=c_loc(epsilon), sigma=c_loc(sigma), cutoff=c_loc(cutoff))
    if (size(x) > 0) system%positions = c_loc(x)
    if (size(x) > 0 .and. present(species)) system%species = c_loc(species)
    if (present(cell)) system%cell = cell
    if (present(cell)) system%periodic = 1
    if (present(periodic)) system%periodic = merge(1, 0, periodic)
    if (present(shift)) system%shift = merge(1, 0, shift)
    stat = kiwicha_lj_engine_forces(engine%core, system, f, report)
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
