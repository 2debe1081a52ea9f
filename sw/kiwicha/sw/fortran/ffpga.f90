! The ffpga interface of Steinke, Reinefeld and Schuett, for the lj-pair core, over Kiwicha's C library.
! It drives one core. Every call sets stat, which is ffpga_ok or a status that ffpga_message explains.
module ffpga
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: ffpga_init, ffpga_reg_buffer, ffpga_start, ffpga_wait, ffpga_close
  public :: ffpga_wrreg, ffpga_wdta, ffpga_rdta, ffpga_cycles, ffpga_message

  include 'ffpga_config.inc'

  ! Banks, the one register, and the modes of a buffer.
  integer, parameter, public :: ffpga_distance = 0, ffpga_epsilon = 1, ffpga_sigma = 2, ffpga_results = 3
  integer, parameter, public :: ffpga_count = 4
  integer, parameter, public :: ffpga_write = 1, ffpga_read = 2

  ! The values of kiwicha_status.
  integer, parameter, public :: ffpga_ok = 0, ffpga_bad_argument = 1, ffpga_bad_state = 2, ffpga_no_device = 3, &
    ffpga_wrong_core = 4, ffpga_no_memory = 5, ffpga_transport_error = 6, ffpga_timeout = 7, &
    ffpga_core_error = 8, ffpga_out_of_range = 9, ffpga_no_answer = 13, ffpga_wrong_key = 14, &
    ffpga_board_taken = 15, ffpga_bad_memory = 16

  ! The first argument is the path of a virtual device, or the address of a C kiwicha_transport.
  interface ffpga_init
    module procedure init_virtual, init_transport
  end interface

  interface ffpga_message
    module procedure stat_message
  end interface

  include 'kiwicha_transport.inc'

  type :: buffer_t
    integer(c_int64_t), allocatable :: words(:)
    integer :: nbytes = 0
  end type

  integer, parameter :: item_bytes(0:3) = &
    [ffpga_operand_bytes, ffpga_operand_bytes, ffpga_operand_bytes, ffpga_result_bytes]

  type(c_ptr), save :: core = c_null_ptr
  type(buffer_t), save, target :: buffers(0:3)
  integer, save :: pair_count = 0

  abstract interface
    integer(c_int) function transfer_bytes(core, bank, offset, data, bytes) bind(c)
      import
      type(c_ptr), value :: core, data
      integer(c_int), value :: bank
      integer(c_size_t), value :: offset, bytes
    end function
  end interface
  procedure(transfer_bytes), bind(c) :: kiwicha_lj_pair_write, kiwicha_lj_pair_read

  interface
    integer(c_int) function kiwicha_lj_pair_open(core, transport) bind(c)
      import
      type(c_ptr), intent(out) :: core
      type(c_ptr), value :: transport
    end function
    subroutine kiwicha_lj_pair_close(core) bind(c)
      import
      type(c_ptr), value :: core
    end subroutine
    integer(c_int) function kiwicha_lj_pair_start(core, count) bind(c)
      import
      type(c_ptr), value :: core
      integer(c_size_t), value :: count
    end function
    integer(c_int) function kiwicha_lj_pair_wait(core) bind(c)
      import
      type(c_ptr), value :: core
    end function
    integer(c_size_t) function kiwicha_lj_pair_capacity(core) bind(c)
      import
      type(c_ptr), value :: core
    end function
    integer(c_int64_t) function kiwicha_lj_pair_cycles(core) bind(c)
      import
      type(c_ptr), value :: core
    end function
  end interface

contains

  subroutine init_virtual(bitfile, stat)
    character(*), intent(in) :: bitfile
    integer, intent(out) :: stat
    type(transport_t), target :: transport

    stat = kiwicha_open_virtual(transport, trim(bitfile) // c_null_char, virtual_memory_bytes)
    if (stat /= ffpga_ok) return
    call init_transport(c_loc(transport), stat)
    if (stat /= ffpga_ok) call kiwicha_close(transport)
  end subroutine

  subroutine init_transport(transport, stat)
    type(c_ptr), intent(in) :: transport
    integer, intent(out) :: stat

    stat = ffpga_bad_state
    if (.not. c_associated(core)) stat = kiwicha_lj_pair_open(core, transport)
  end subroutine

  ! Host memory of nbytes for a bank: ffpga_write for the operands, ffpga_read for the results.
  ! It lasts until ffpga_close, or until the bank is registered again.
  type(c_ptr) function ffpga_reg_buffer(id, nbytes, mode, stat) result(address)
    integer, intent(in) :: id, nbytes, mode
    integer, intent(out) :: stat
    integer(c_int64_t), allocatable :: words(:)
    integer :: failed

    address = c_null_ptr
    stat = checked(is_bank(id, mode) .and. nbytes >= 0)
    if (stat /= ffpga_ok) return
    stat = ffpga_no_memory
    if (nbytes > kiwicha_lj_pair_capacity(core) * item_bytes(id)) return
    allocate(words(nbytes / 8 + 1), source=0_c_int64_t, stat=failed)
    if (failed /= 0) return
    call move_alloc(words, buffers(id)%words)
    buffers(id)%nbytes = nbytes
    address = c_loc(buffers(id)%words)
    stat = ffpga_ok
  end function

  ! Set ffpga_count, the number of pairs in each job from now on.
  subroutine ffpga_wrreg(id, value, stat)
    integer, intent(in) :: id, value
    integer, intent(out) :: stat

    stat = checked(id == ffpga_count .and. value >= 0)
    if (stat == ffpga_ok) pair_count = value
  end subroutine

  ! Copy nbytes from ptr into a bank, from its byte offset on.
  subroutine ffpga_wdta(id, ptr, offset, nbytes, stat)
    integer, intent(in) :: id, offset, nbytes
    type(c_ptr), intent(in) :: ptr
    integer, intent(out) :: stat

    stat = checked(is_span(id, ffpga_write, offset, nbytes))
    if (stat == ffpga_ok) stat = kiwicha_lj_pair_write(core, id, int(offset, c_size_t), ptr, int(nbytes, c_size_t))
  end subroutine

  ! Returns at once, so that the host can work until ffpga_wait.
  subroutine ffpga_start(stat)
    integer, intent(out) :: stat

    stat = checked(all(pair_count <= buffers%nbytes / item_bytes))
    if (stat == ffpga_ok) stat = kiwicha_lj_pair_start(core, int(pair_count, c_size_t))
  end subroutine

  subroutine ffpga_wait(stat)
    integer, intent(out) :: stat

    stat = kiwicha_lj_pair_wait(core)
  end subroutine

  ! Copy nbytes of the results, from their byte offset on, to ptr.
  subroutine ffpga_rdta(id, ptr, offset, nbytes, stat)
    integer, intent(in) :: id, offset, nbytes
    type(c_ptr), intent(in) :: ptr
    integer, intent(out) :: stat

    stat = checked(is_span(id, ffpga_read, offset, nbytes))
    if (stat == ffpga_ok) stat = kiwicha_lj_pair_read(core, id, int(offset, c_size_t), ptr, int(nbytes, c_size_t))
  end subroutine

  subroutine ffpga_close(stat)
    integer, intent(out) :: stat

    stat = checked(.true.)
    call kiwicha_lj_pair_close(core)
    core = c_null_ptr
    buffers = buffer_t()
    pair_count = 0
  end subroutine

  ! Cycles of the last job, from start to done.
  integer(c_int64_t) function ffpga_cycles()
    ffpga_cycles = kiwicha_lj_pair_cycles(core)
  end function

  include 'kiwicha_message.inc'

  integer function checked(arguments_hold)
    logical, intent(in) :: arguments_hold

    checked = merge(ffpga_ok, ffpga_bad_argument, arguments_hold)
    if (.not. c_associated(core)) checked = ffpga_bad_state
  end function

  logical function is_bank(id, mode)
    integer, intent(in) :: id, mode

    is_bank = id >= ffpga_distance .and. id <= ffpga_results
    is_bank = is_bank .and. mode == merge(ffpga_read, ffpga_write, id == ffpga_results)
  end function

  logical function is_span(id, mode, offset, nbytes)
    integer, intent(in) :: id, mode, offset, nbytes

    is_span = is_bank(id, mode) .and. offset >= 0 .and. nbytes >= 0
    if (is_span) is_span = offset <= buffers(id)%nbytes - nbytes
  end function

end module
